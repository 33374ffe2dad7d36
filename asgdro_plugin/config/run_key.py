"""``RunKey``: where a run stands among others. A launch is a set difference of keys, a report a group-by."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from asgdro_plugin.config.run_config import CUSTOM, RunConfig, rounded


class Trial(NamedTuple):
    """One repeat of an experiment."""

    trial_seed: int
    chosen_seed: int = 0
    fold: str = ""


class RunKey(NamedTuple):
    """Equal for two runs exactly when they are the same job."""

    dataset: str
    """Its name, or ``CUSTOM``."""
    data: str
    """The data's fingerprint, in short. It is empty where the data has not been read."""
    algorithm: str
    variant: str | None
    """With the algorithm, the row of a report."""
    is_fresh: bool
    """Whether it repeats the winner of a search."""
    draw: int
    point: str
    """A digest of every setting that decides results, whether it was asked for, drawn or a default."""
    trial: Trial
    test_envs: tuple[int, ...]

    @classmethod
    def of(cls, config: RunConfig, data: str = "") -> "RunKey":
        flags = config.flags
        return cls(
            dataset=config.dataset,
            data=data,
            algorithm=flags.algorithm,
            variant=flags.variant,
            is_fresh=flags.fresh_trial,
            draw=flags.hparams_seed,
            point=_point(config),
            trial=Trial(flags.trial_seed, config.chosen_seed, flags.fold or ""),
            test_envs=config.test_envs,
        )

    @property
    def on_any_data(self) -> "RunKey":
        return self._replace(data="")

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"trial": self.trial._asdict()}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "RunKey":
        return cls(**{**values, "trial": Trial(**values["trial"]), "test_envs": tuple(values["test_envs"])})


def _point(config: RunConfig) -> str:
    groupby = None if config.dataset == CUSTOM else config.groupby  # Its fingerprint has the groups.
    hparams = {name: rounded(value) for name, value in config.counted.items()}
    return short_digest(json.dumps([hparams, config.conditions, groupby], sort_keys=True, default=str))


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
