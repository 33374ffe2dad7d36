"""What makes two runs the same experiment. Resuming, sweeps, reports and leaderboard entries all ask here."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.spec import is_path
from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.records.run_folder import DATA_CHANGES, RunFolder
from asgdro_plugin.training.fingerprint import Fingerprint
from asgdro_plugin.training.job import DEFAULT_FLAGS

# Flags that leave results alone. `hparams` counts by what it sets.
_INCIDENTAL = {"output_dir", "data_dir", "cache_dir", "device", "download", "hparams", "began_at"}
_INCIDENTAL |= {"skip_model_save", "save_model_every_checkpoint", "prune", "log"}
# Flags that place a run in a table of results, as its cell, its draw and its trial.
_PLACING = {"dataset", "algorithm", "test_envs", "hparams_seed", "seed", "trial_seed", "fold"}
_PLACING |= {"variant", "fresh_trial"}
OWN = "own data"
"""Stands for the path of a user's data, on which no identity may depend."""
GROUPING = ("groupby", "group_column")
READING = tuple(name for name in Columns.__dataclass_fields__ if name not in GROUPING)
"""With those above, flags that count only by the data that they give."""


def columns_of(args: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that say how the data is read, where they are set."""
    return {name: args[name] for name in READING + GROUPING if args.get(name)}


class Origin(NamedTuple):
    """What a run's folder keeps of the data and the weights that it began with."""

    data: Fingerprint = Fingerprint()
    weights: Mapping[str, str] = {}
    dataset: str = ""
    began_at: str | None = None
    columns: Mapping[str, Any] = {}

    @classmethod
    def of(cls, folder: RunFolder) -> "Origin":
        if not (manifest := folder.manifest()):
            return cls()
        if kept := manifest.get("origin"):
            return cls(**kept | {"data": Fingerprint(**kept["data"])})
        dataset, data = (manifest["identity"].get(key) or "" for key in ("dataset", "data"))
        began_at = dataset if dataset and is_path(dataset) else None
        return cls(Fingerprint(released=data), {}, dataset, began_at, columns_of(manifest["identity"]))

    @property
    def is_released(self) -> bool:
        return bool(self.data.released and not self.data.examples)

    def as_notes(self) -> dict[str, Any]:
        return {"origin": self._asdict() | {"data": self.data._asdict()}}


@dataclass(frozen=True)
class Identity:
    args: Mapping[str, Any]
    """The flags, ours or DomainBed's."""
    values: Mapping[str, Any]
    """Every recorded hyperparameter."""
    weights: Mapping[str, str] = field(default_factory=dict)
    """What stands for the paths among them."""
    data: Fingerprint = field(default_factory=Fingerprint)
    """Empty until it is known."""

    @cached_property
    def released_flags(self) -> dict[str, Any]:
        """The first release knew a user's data by its path and its columns."""
        flags = {n: self.args.get(n, usual) for n, usual in DEFAULT_FLAGS.items() if n not in _INCIDENTAL}
        return flags | {"dataset": self.args.get("began_at") or flags["dataset"]}

    @cached_property
    def flags(self) -> dict[str, Any]:
        if not is_path(self.args["dataset"]):
            return self.released_flags
        flags = {name: value for name, value in self.released_flags.items() if name not in READING + GROUPING}
        return flags | {"dataset": OWN}

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """The flags that all runs of one cell should share, beside its data."""
        return {n: value for n, value in self.flags.items() if n not in (*_PLACING, *READING, *GROUPING)}

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """What ``--hparams`` set."""
        return self._counted(json.loads(self.args.get("hparams") or "{}"))

    @cached_property
    def hparams(self) -> dict[str, Any]:
        return self._counted(self.values)

    @property
    def undrawn(self) -> dict[str, Any]:
        """The values of a run on the defaults. They differ if a default has changed between runs."""
        return {} if self.args["hparams_seed"] else self.hparams

    def stored(self, *, as_released: bool = False) -> dict[str, Any]:
        """As a run's folder keeps it. A run resumes only where all of it agrees."""
        if as_released:
            flags, hparams = self.released_flags, Identity(self.args, self.values).hparams
            data = {"data": self.data.released}
        else:
            flags, hparams = self.flags, self.hparams
            data = dict(zip(DATA_CHANGES, self.data, strict=False))
        known = {key: value for key, value in data.items() if value}
        flags = {name: value for name, value in flags.items() if value or name != "fresh_trial"}
        return flags | {f"hparams.{name}": value for name, value in hparams.items()} | known

    @cached_property
    def setting(self) -> tuple[int, str]:
        """Equal for runs at one point of a search, though each trial draws its own values there."""
        parts = [self.overrides, self.conditions, self.undrawn]
        return self.args["hparams_seed"], json.dumps(parts, sort_keys=True)

    @cached_property
    def search(self) -> str:
        """Equal for runs that were asked for alike, whatever their draw."""
        return json.dumps([self.overrides, self.conditions], sort_keys=True)

    @cached_property
    def configuration(self) -> str:
        """Equal for replicates, which differ in their seeds or fold alone."""
        return json.dumps([self.hparams, self.conditions], sort_keys=True)

    def digest(self, *, as_released: bool = False) -> str:
        """Of what was asked for, and not of the defaults, so that a sweep finds its finished jobs again."""
        flags = self.released_flags if as_released else self.flags
        given = {name: value for name, value in flags.items() if value != DEFAULT_FLAGS[name]}
        return hashlib.sha256(json.dumps([given, self.overrides], sort_keys=True).encode()).hexdigest()[:10]

    def _counted(self, hparams: Mapping[str, Any]) -> dict[str, Any]:
        """The first release recorded no version of its defaults."""
        stated = (pair for pair in hparams.items() if pair != ("defaults_version", 1))
        return {n: self.weights.get(n, value) for n, value in stated if traits_of(n).affects_results}
