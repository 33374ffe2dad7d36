"""In which settings some runs differ, and how to say so."""

from collections.abc import Iterable, Sequence
from typing import Any

from asgdro_plugin.config.run_config import GROUPING, canonical
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.runs import migration

DRAWN = "drawn"
MOST_VALUES_SHOWN = 3


def value_of(run: Run, name: str) -> Any:
    """A flag's or a hyperparameter's value, as it counts. DomainBed does not record them all."""
    if name in GROUPING:
        return run.args.get(name)
    if name in run.config.conditions:
        return run.config.conditions[name]
    return run.config.counted.get(name, migration.UNRECORDED.get(name))


def asked_for(run: Run, name: str) -> str:
    """Equal for runs that were asked alike for a setting, though each trial draws its own value."""
    return DRAWN if name in run.config.drawn else canonical(value_of(run, name))


def shown_values(runs: Iterable[Run], name: str) -> str:
    """The values that the runs have, with local weights by their path."""
    texts = {_shown(run.config.hparams.get(name, value_of(run, name))) for run in runs}
    return " or ".join(sorted(texts)) if len(texts) <= MOST_VALUES_SHOWN else "varied"


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return "unset" if value is None else str(value)


def varies(parts: Sequence[Sequence[Run]], name: str) -> bool:
    """Whether the parts tried different sets of values for a setting."""
    tried = [frozenset(asked_for(run, name) for run in part) for part in parts]
    # A part that lacks only its draws, or only its run on the defaults, was not asked for anything else.
    if all(name not in run.config.asked for part in parts for run in part):
        tried = [values - {DRAWN} for values in tried if values != {DRAWN}]
    return len(set(tried)) > 1


def differences(parts: Sequence[Sequence[Run]]) -> list[str]:
    """The settings that the parts did not try alike. Defaults are named only where nothing given is."""
    if len(parts) < 2:
        return []
    configs = [run.config for part in parts for run in part]
    given = set(configs[0].conditions).union(*(config.overrides for config in configs))
    if names := [name for name in sorted(given) if varies(parts, name)]:
        return names
    # Comparing whole dicts first is much quicker than asking for each name.
    usual = {name: value for config in configs for name, value in config.defaulted.items()}
    unusual = (config.defaulted for config in configs if not config.defaulted.items() <= usual.items())
    candidates = {name for defaulted in unusual for name in defaulted if defaulted[name] != usual[name]}
    return [name for name in sorted(candidates) if varies(parts, name)]
