"""What makes two runs the same experiment. Resuming, sweeps, reports and leaderboard entries all ask here."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.training.job import DEFAULT_FLAGS

# Flags that leave results alone. `hparams` counts by what it sets.
_INCIDENTAL = {"output_dir", "data_dir", "cache_dir", "device", "download", "hparams"}
_INCIDENTAL |= {"skip_model_save", "save_model_every_checkpoint"}
# Flags that place a run in a table of results, as its cell, its draw and its trial.
_PLACING = {"dataset", "algorithm", "test_envs", "hparams_seed", "seed", "trial_seed", "fold"}


@dataclass(frozen=True)
class Identity:
    args: Mapping[str, Any]
    """The flags, ours or DomainBed's."""
    values: Mapping[str, Any]
    """Every recorded hyperparameter."""
    data: str | None = None
    """The data's fingerprint, once it is known."""

    @cached_property
    def flags(self) -> dict[str, Any]:
        return {n: self.args.get(n, usual) for n, usual in DEFAULT_FLAGS.items() if n not in _INCIDENTAL}

    @cached_property
    def conditions(self) -> dict[str, Any]:
        """The flags that all runs of one cell should share."""
        return {name: value for name, value in self.flags.items() if name not in _PLACING}

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """What ``--hparams`` set."""
        return _affecting_results(json.loads(self.args.get("hparams") or "{}"))

    @property
    def undrawn(self) -> dict[str, Any]:
        """The values of a run on the defaults. They differ if a default has changed between runs."""
        return {} if self.args["hparams_seed"] else _affecting_results(self.values)

    @property
    def stored(self) -> dict[str, Any]:
        """As a run's folder keeps it. A run resumes only where all of it agrees."""
        hparams = {f"hparams.{name}": value for name, value in _affecting_results(self.values).items()}
        return {**self.flags, **hparams, **({"data": self.data} if self.data else {})}

    @cached_property
    def setting(self) -> tuple[int, str]:
        """Equal for runs at one point of a search, though each trial draws its own values there."""
        parts = [self.overrides, self.conditions, self.undrawn]
        return self.args["hparams_seed"], json.dumps(parts, sort_keys=True)

    @property
    def configuration(self) -> str:
        """Equal for replicates, which differ in their seeds or fold alone."""
        return json.dumps([_affecting_results(self.values), self.conditions], sort_keys=True)

    @property
    def digest(self) -> str:
        """Of what was asked for, and not of the defaults, so that a sweep finds its finished jobs again."""
        given = {name: value for name, value in self.flags.items() if value != DEFAULT_FLAGS[name]}
        return hashlib.sha256(json.dumps([given, self.overrides], sort_keys=True).encode()).hexdigest()[:10]


def _affecting_results(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """The first release recorded no version of its defaults."""
    stated = (pair for pair in hparams.items() if pair != ("defaults_version", 1))
    return {name: value for name, value in stated if traits_of(name).affects_results}
