"""Telling apart the runs of one row that were made on different defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asgdro_plugin.algorithms.base.hparam_names import traits_of
from asgdro_plugin.config.run_config import steering_in
from asgdro_plugin.reports.runs import Run


@dataclass
class _Alike:
    """Runs that agree in every default that they are known to have taken."""

    runs: list[Run] = field(default_factory=list)
    folders: set[Path] = field(default_factory=set)
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each network that was asked for, since that steers them."""


def by_defaults(row: Sequence[Run]) -> tuple[list[list[Run]], list[str]]:
    """The row's runs in one part for each set of defaults, and the names in which those sets differ."""
    parts: list[_Alike] = []
    changed = set[str]()
    for run in sorted(row, key=lambda run: run.key.draw > 0):  # Those that drew nothing show the most.
        network, taken = repr(steering_in(run.config.overrides)), _defaults_of(run)
        clashes = [_clashes(run, taken, part.defaults.get(network, {})) for part in parts]
        fitting = [part for part, names in zip(parts, clashes, strict=True) if not names]
        if not fitting:
            changed.update(*clashes)
            fitting = [_Alike()]
            parts += fitting
        part = max(fitting, key=lambda part: _closeness(run, part, network)) if fitting[1:] else fitting[0]
        part.runs.append(run)
        part.folders.add(run.folder.path.parent)
        part.defaults.setdefault(network, {}).update(taken)
    if len(parts) == 1:
        return [list(row)], []
    # The model and its like say more than a rate does.
    return [part.runs for part in parts], sorted(changed, key=lambda name: (traits_of(name).is_tuned, name))


def _defaults_of(run: Run) -> dict[str, Any]:
    config, taken = run.config, dict(run.config.defaulted)
    if config.flag_defaults and not (config.flags.steps or config.hparams.get("epochs")):
        taken["steps"] = config.flag_defaults.steps
    return taken


def _clashes(run: Run, taken: dict[str, Any], known: dict[str, Any]) -> list[str]:
    """The defaults that differ, less those that have no effect on the run."""
    if taken.items() <= known.items():
        return []
    differing = [name for name, value in taken.items() if known.get(name, value) != value]
    conditions = {name: traits_of(name).only_if for name in differing}
    return [n for n, needs in conditions.items() if not needs or run.config.hparams.get(needs[0]) in needs[1]]


def _closeness(run: Run, part: _Alike, network: str) -> tuple[int, bool]:
    """A run that states a value goes with those that have it by default, and else with its sweep."""
    known = part.defaults.get(network, {})
    agreeing = sum(name in known and known[name] == value for name, value in run.config.overrides.items())
    return agreeing, run.folder.path.parent in part.folders
