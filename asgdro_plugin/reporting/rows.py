"""Which runs of one table share a row: those whose trials are repeats of one experiment."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from asgdro_plugin.methods.flat_names import built_in_owners
from asgdro_plugin.records.scores import search_rank
from asgdro_plugin.records.sweep_folder import jobs_listed
from asgdro_plugin.reporting.datasets import by_data, grouping_of
from asgdro_plugin.reporting.runs import Run, grouped
from asgdro_plugin.training.identity import GROUPING

DRAWN = "drawn"


@dataclass
class Pooled:
    """Runs under their table's name and their row's title."""

    runs: list[Run] = field(default_factory=list)
    searches: list[Run] = field(default_factory=list)
    """Those that chose the settings of fresh trials, and so are in no cell."""
    outdated: list[Run] = field(default_factory=list)
    """Fresh trials of a winner that a later search has replaced."""
    notes: list[str] = field(default_factory=list)

    def without_searches(self, row: Sequence[Run]) -> list[Run]:
        kept = []
        for there in grouped(row, lambda run: tuple(run.args["test_envs"])).values():
            fresh = [run for run in there if run.args.get("fresh_trial")]
            searched = [run for run in there if fresh and run not in fresh]
            if searched and len({run.identity.configuration for run in fresh}) > 1:
                listed = [
                    run for run in searched if run.folder.path.name in jobs_listed(run.folder.path.parent)
                ]
                winner = max(listed or searched, key=lambda run: search_rank(run.records, run.folder.path))
                current = [
                    run for run in fresh if run.identity.configuration == winner.identity.configuration
                ]
                self.outdated += [run for run in fresh if current and run not in current]
                fresh = current or fresh
            self.searches += searched
            kept += fresh or there
        return kept


def pooled(runs: Sequence[Run]) -> Pooled:
    result = Pooled()
    placed, notes = result.runs, result.notes
    for table in grouped(by_data(list(_with_weights(runs)), notes), lambda run: run.dataset).values():
        keys = groups_keys(table)
        for row in grouped(_marked(table), lambda run: run.title).values():
            row = result.without_searches(row)
            alike = grouped(row, lambda run, keys=keys: keys[grouping_of(run)]).values()  # type: ignore[misc]
            parts = [part for same in alike for part in _repeats(same)]
            if len(parts) == 1:
                placed += row
                continue
            names = differences(parts) + [name for name in GROUPING if _varies(parts, name)] * (
                len(alike) > 1
            )
            notes.append(
                f"{row[0].title} on {row[0].dataset}: its runs did not all try the same settings "
                f"({', '.join(names)}), so they are not averaged, and each kind has a row."
            )
            remarks = [", ".join(f"{name} {shown_values(part, name)}" for name in names) for part in parts]
            for number, (part, remark) in enumerate(zip(parts, remarks, strict=True), 1):
                placed += [
                    run.remarked(remark if remarks.count(remark) == 1 else f"no. {number}") for run in part
                ]
    return result


def groups_keys(table: Sequence[Run]) -> dict[Hashable, Hashable]:
    """For each way in which the flags name groups, a value that is equal where the groups are."""
    keys: dict[Hashable, Hashable] = {grouping_of(run): grouping_of(run) for run in table}
    return keys | {grouping_of(run): run.origin.data.groups for run in table if run.origin.data.groups}


def _with_weights(runs: Sequence[Run]) -> Iterator[Run]:
    """A run that knows its local weights by path alone is taken to share them with those that know more."""
    known = {
        (name, run.hparams.get(name)): value for run in runs for name, value in run.origin.weights.items()
    }
    for run in runs:
        weights = {name: value for (name, path), value in known.items() if run.hparams.get(name) == path}
        yield replace(run, origin=run.origin._replace(weights={**weights, **run.origin.weights}))


def _marked(table: Sequence[Run]) -> Iterator[Run]:
    """Runs on older defaults get a row of their own, where there are also some on today's."""
    # Two sweeps may have given one name to different algorithms.
    algorithms = Counter(title for title, _ in {(run.title, run.args["algorithm"]) for run in table})
    table = [run.remarked(run.args["algorithm"]) if algorithms[run.title] > 1 else run for run in table]
    revised = [run for run in table if run.hparams.get("defaults_version", 1) > 1]
    rows, has_new_models = (
        {run.title for run in revised},
        any("backbone_preprocessing" in r.hparams for r in revised),
    )
    for run in table:
        differs = run.title in rows or (has_new_models and "backbone" in run.hparams)
        yield run.remarked("defaults 1") if differs and run.hparams.get("defaults_version", 1) == 1 else run


def _repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """Trials stay together if they have a setting in common, as those of an unfinished search do."""
    parts: list[tuple[set[str], list[Run]]] = []
    for trial in grouped(runs, lambda run: run.trial).values():
        tried = {run.identity.search for run in trial} | {run.identity.configuration for run in trial}
        near = [part for part in parts if not tried.isdisjoint(part[0])]
        parts = [part for part in parts if tried.isdisjoint(part[0])]
        parts.append(
            (tried.union(*(part[0] for part in near)), [*(r for part in near for r in part[1]), *trial])
        )
    return [part[1] for part in parts]


def value_of(run: Run, name: str) -> Any:
    """A flag's or a hyperparameter's, as it counts."""
    if name in run.identity.conditions or name in GROUPING:
        return run.identity.conditions.get(name, run.args.get(name))
    owner = built_in_owners().get(name)
    return run.identity.hparams.get(name, owner and owner.model_fields[name].default)


def shown_values(runs: Iterable[Run], name: str) -> str:
    values = (run.hparams.get(name, value_of(run, name)) for run in runs)
    texts = {
        " ".join(map(str, v)) if isinstance(v, list) else "unset" if v is None else str(v) for v in values
    }
    return " or ".join(sorted(texts)) if len(texts) <= 3 else "varied"


def _varies(parts: Iterable[Sequence[Run]], name: str) -> bool:
    def asked(run: Run) -> str:
        is_drawn = run.args["hparams_seed"] and name in run.identity.hparams
        return DRAWN if is_drawn and name not in run.identity.overrides else repr(value_of(run, name))

    tried = [frozenset(map(asked, part)) for part in parts]
    # A part that lacks only its draws, or only its run on the defaults, was not asked for anything else.
    if all(name not in run.identity.overrides for part in parts for run in part):
        tried = [values - {DRAWN} for values in tried if values != {DRAWN}]
    return len(set(tried)) > 1


def differences(parts: Sequence[Sequence[Run]]) -> list[str]:
    """The settings that the parts did not try alike. Defaults are named only where nothing given is."""
    identities = [run.identity for part in parts for run in part]
    given: Iterable[Mapping[str, Any]] = (each.overrides | each.conditions for each in identities)
    for settings in (given, (each.undrawn for each in identities)):
        if names := [name for name in sorted(set().union(*settings)) if _varies(parts, name)]:
            return names
    return []
