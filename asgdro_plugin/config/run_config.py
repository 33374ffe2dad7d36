"""``RunConfig``: a run as one complete value."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.config.flags import Job
from asgdro_plugin.registry import NAME

CUSTOM = "own data"
"""Stands for the path of a user's data, on which no identity may depend."""
GROUPING = ("groupby", "group_column")
READING = (
    *("path_column", "text_column", "feature_columns", "category_columns", "label_column", "label_columns"),
    *("target", "split_column", "entity_column", "layout"),
)
"""With ``GROUPING``, the flags that count only by the data that they give."""
STEERING = ("backbone", "pretrained", "trainable_blocks")
"""The hyperparameters on whose values the defaults of others may depend."""
_CONDITIONS = ("steps", "checkpoint_freq", "holdout_fraction", "uda_holdout_fraction", "task")
_PLACING = ("algorithm", "variant", "fresh_trial", "test_envs", "hparams_seed", "trial_seed", "seed", "fold")
_PATHS = ("output_dir", "data_dir", "cache_dir")
_READ_ONE_WAY = re.compile(r"|small_cnn|mnist_cnn|mlp|linear|own module .*|(?!.*clip)\w+\.\w+_in\d+k")
"""The backbones that ``native_encoder`` leaves as they are: ours, a user's, and timm's for ImageNet."""


def is_path(dataset: str) -> bool:
    """Whether a run's data set is a user's own."""
    return not NAME.fullmatch(dataset)


def steering_in(hparams: Mapping[str, Any]) -> dict[str, Any]:
    return {name: hparams[name] for name in STEERING if name in hparams}


class FlagDefaults(NamedTuple):
    """What a data set supplies for the flags that were left out."""

    steps: int
    checkpoint_freq: int
    """With ``steps``, the length of a run where ``epochs`` is not set."""
    min_steps: int
    """The default number of epochs grows until a run is this long."""
    groupby: tuple[str, ...] | None

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "FlagDefaults":
        return cls(**_with_tuples(values))


@dataclass(frozen=True, eq=False)
class RunConfig:
    """What was asked of a run, and every setting that this resolved to.

    It holds its own defaults, so a stored run means the same after one has changed.
    """

    flags: Job
    """As they were given, with names in their standard spelling."""
    asked: Mapping[str, Any]
    """The hyperparameters that were given, and that the run reads."""
    hparams: Mapping[str, Any]
    """Every hyperparameter that the run reads."""
    flag_defaults: FlagDefaults | None = None
    """None for a run that does not record them."""
    drawn: frozenset[str] = frozenset()
    """The hyperparameters whose values a random search drew."""
    incidental: frozenset[str] = frozenset()
    """Those that leave results alone, such as limits and the number of workers."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """For each model among the hyperparameters, what stands for it: a digest, or its name at a commit."""
    chosen_seed: int = 0
    """``flags.seed`` if a user chose it, and 0 if a sweep derived it from the trial and the draw."""
    twins: Mapping[str, Any] = field(default_factory=dict)
    """With ``infer_groups``, every hyperparameter of the two networks that find them."""

    @property
    def dataset(self) -> str:
        """The data set's name, or ``CUSTOM``."""
        return CUSTOM if is_path(self.flags.dataset) else self.flags.dataset

    @property
    def test_envs(self) -> tuple[int, ...]:
        return self.flags.test_envs or ()

    @property
    def groupby(self) -> tuple[str, ...] | None:
        return self.flags.groupby or (self.flag_defaults.groupby if self.flag_defaults else None)

    @property
    def replicate(self) -> int:
        """Which repeat the run is: ``trial_seed`` in a sweep or where that is set, and otherwise ``seed``."""
        return self.flags.trial_seed or self.chosen_seed

    @property
    def min_steps(self) -> int:
        """The floor on the run's length. It applies only where a user gave no length."""
        if self.flags.steps or "epochs" in self.asked or not self.flag_defaults:
            return 0
        return self.flag_defaults.min_steps

    @property
    def args(self) -> dict[str, Any]:
        """The flags, as DomainBed records them."""
        return replace(self.flags, groupby=self.groupby).args

    @cached_property
    def counted(self) -> dict[str, Any]:
        """The hyperparameters that decide results, with each model as what stands for it."""
        values = {name: value for name, value in self.hparams.items() if name not in self.incidental}
        if _READ_ONE_WAY.fullmatch(values.get("backbone") or ""):
            values.pop("native_encoder", None)
        for name, value in values.items() if self.weights else ():
            if isinstance(value, str):
                values[name] = self.weights.get(value, value)
        return values

    @cached_property
    def commits(self) -> dict[str, str]:
        """Those of ``weights`` that are on the Hub."""
        return {name: known for name, known in self.weights.items() if "@" in known}

    @cached_property
    def pinned(self) -> dict[str, Any]:
        """The hyperparameters as the run reads them, with each model on the Hub at its commit."""
        return {n: self.commits.get(v, v) if isinstance(v, str) else v for n, v in self.hparams.items()}

    def at_commits(self, commits: Mapping[str, str]) -> "RunConfig":
        """With those of a run or a sweep that began earlier, whatever the Hub has now."""
        return replace(self, weights={**self.weights, **commits}) if commits else self

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """Those of ``counted`` that were asked for."""
        return {name: self.counted[name] for name in self.asked if name in self.counted}

    @cached_property
    def defaulted(self) -> dict[str, Any]:
        """Those of ``counted`` that took their default."""
        return {n: v for n, v in self.counted.items() if n not in self.asked and n not in self.drawn}

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """The flags that all runs of one experiment share, beside its data."""
        shared = {name: getattr(self.flags, name) for name in _CONDITIONS}
        if self.flag_defaults and self.hparams.get("epochs") is None:  # Stating a default changes nothing.
            usual = self.flag_defaults._asdict()
            shared = {name: None if value == usual.get(name) else value for name, value in shared.items()}
        return shared | {"min_steps": self.min_steps or None}

    def identity(self) -> dict[str, Any]:
        """All that must agree, beside the data, for this to be the same run as another."""
        placing = {name: getattr(self.flags, name) for name in _PLACING}
        grouping = {} if self.dataset == CUSTOM else {"groupby": self.groupby}
        hparams = {f"hparams.{name}": value for name, value in self.counted.items()}
        return {"dataset": self.dataset, **placing, **grouping, **self.conditions, **hparams}

    def knowing(self, weights: Mapping[str, str]) -> "RunConfig":
        """Where it knows a model by its path or name alone, that is taken to be the one of ``weights``."""
        return replace(self, weights={**weights, **self.weights}) if weights else self

    def to_json(self) -> dict[str, Any]:
        return {
            "flags": self.flags.args,
            "asked": dict(self.asked),
            "hparams": dict(self.hparams),
            "flag_defaults": self.flag_defaults._asdict() if self.flag_defaults else None,
            "drawn": sorted(self.drawn),
            "incidental": sorted(self.incidental),
            "weights": dict(self.weights),
            "chosen_seed": self.chosen_seed,
            "twins": dict(self.twins),
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "RunConfig":
        flag_defaults = values["flag_defaults"]
        return cls(
            flags=flags_from_json(values["flags"]),
            asked=dict(values["asked"]),
            hparams=dict(values["hparams"]),
            flag_defaults=FlagDefaults.from_json(flag_defaults) if flag_defaults else None,
            drawn=frozenset(values["drawn"]),
            incidental=frozenset(values["incidental"]),
            weights=dict(values["weights"]),
            chosen_seed=values["chosen_seed"],
            twins=dict(values["twins"]),
        )


def flags_from_json(args: Mapping[str, Any]) -> Job:
    """Those of the recorded flags that are ours. A fork of DomainBed records others too."""
    flags = _with_tuples({name: args[name] for name in args.keys() & Job.__dataclass_fields__.keys()})
    flags |= {"output_dir": Path(), **{name: Path(flags[name]) for name in _PATHS if flags.get(name)}}
    return Job(**flags)


def rounded(value: Any) -> Any:
    """A number to twelve digits, since machines round a random draw's last ones differently."""
    if not isinstance(value, float):
        return value
    number = float(f"{value:.12g}")
    return int(number) if number.is_integer() else number


def canonical(value: Any) -> str:
    """Text that is equal for equal settings."""
    return json.dumps(value, default=str) if isinstance(value, list | tuple | dict) else repr(rounded(value))


def _with_tuples(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
