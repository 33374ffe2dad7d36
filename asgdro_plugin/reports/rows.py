"""Which runs of one table share a row: those whose trials are repeats of one experiment."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from asgdro_plugin.config.run_config import GROUPING
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.datasets import by_data, grouping_of
from asgdro_plugin.reports.defaults import by_defaults
from asgdro_plugin.reports.differences import asked_for, differences, shown_values, varies
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.runs.pruning import search_rank
from asgdro_plugin.runs.sweep_manifest import listed_in


@dataclass
class Pooled:
    """Runs under their table's name and their row's title."""

    runs: list[Run] = field(default_factory=list)
    searches: list[Run] = field(default_factory=list)
    """Those that chose the settings of fresh trials, and so are in no cell."""
    outdated: list[Run] = field(default_factory=list)
    """Fresh trials of a winner that a later search has replaced."""
    notes: list[str] = field(default_factory=list)


def pooled(runs: Sequence[Run]) -> Pooled:
    result = Pooled()
    latest = cache(lambda root: set(listed_in(root).latest))
    for table in grouped(by_data(runs, result.notes), lambda run: run.dataset).values():
        groups = groups_keys(table)
        for row in _rows_of(table, result.notes):
            counted = _without_searches(row, result, latest)
            result.runs += _by_settings(counted, groups, result.notes)
    return result


def groups_keys(table: Sequence[Run]) -> dict[Hashable, Hashable]:
    """For each way in which the flags name groups, a value that is equal where the groups are."""
    keys: dict[Hashable, Hashable] = {grouping_of(run): grouping_of(run) for run in table}
    return keys | {grouping_of(run): run.data.groups for run in table if run.data.groups}


def _rows_of(table: Sequence[Run], notes: list[str]) -> Iterator[list[Run]]:
    """The runs that have one name, one algorithm and one set of defaults."""
    for named in grouped(table, lambda run: run.title).values():
        by_algorithm = grouped(named, lambda run: run.key.algorithm)
        for algorithm, row in by_algorithm.items():
            if len(by_algorithm) > 1:  # Two sweeps gave one name to different algorithms.
                row = [run.remarked(algorithm) for run in row]
            parts, names = by_defaults(row)
            if names:
                notes.append(
                    f"{row[0].title} on {row[0].dataset}: its runs were made on different defaults "
                    f"({', '.join(names)}), so they are not averaged, and each kind has a row."
                )
            yield from _told_apart(parts, names[:1]) if names else parts


def _without_searches(row: Sequence[Run], result: Pooled, latest: Callable[[Path], set[str]]) -> list[Run]:
    """Where a test domain has fresh trials, they alone count. ``result`` gets the others."""
    kept = []
    for there in grouped(row, lambda run: run.key.test_envs).values():
        fresh = [run for run in there if run.key.is_fresh]
        searched = [run for run in there if fresh and not run.key.is_fresh]
        if searched and len({run.key.point for run in fresh}) > 1:
            listed = [run for run in searched if run.folder.path.name in latest(run.folder.path.parent)]
            winner = max(listed or searched, key=lambda run: search_rank(run.records, run.folder.path))
            if current := [run for run in fresh if run.key.point == winner.key.point]:
                result.outdated += [run for run in fresh if run not in current]
                fresh = current
        result.searches += searched
        kept += fresh or there
    return kept


def _by_settings(row: list[Run], groups: dict[Hashable, Hashable], notes: list[str]) -> list[Run]:
    """The row's runs, with remarks that make several rows of them if they are not all repeats."""
    by_groups = grouped(row, lambda run: groups[grouping_of(run)])
    parts = [part for alike in by_groups.values() for part in _repeats(alike)]
    if len(parts) == 1:
        return row
    names = differences(parts) + [name for name in GROUPING if len(by_groups) > 1 and varies(parts, name)]
    notes.append(
        f"{row[0].title} on {row[0].dataset}: its runs did not all try the same settings "
        f"({', '.join(names)}), so they are not averaged, and each kind has a row."
    )
    return [run for part in _told_apart(parts, names) for run in part]


def _told_apart(parts: Sequence[Sequence[Run]], names: Sequence[str]) -> Iterator[list[Run]]:
    """Each part with a remark: its values of those settings, or a number where that would not be unique."""
    remarks = [", ".join(f"{name} {shown_values(part, name)}" for name in names) for part in parts]
    for number, (part, remark) in enumerate(zip(parts, remarks, strict=True), 1):
        yield [run.remarked(remark if remarks.count(remark) == 1 else f"no. {number}") for run in part]


def _repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """Trials stay together if they have a setting in common, as those of an unfinished search do."""
    given = sorted(set(runs[0].config.conditions).union(*(run.config.overrides for run in runs)))
    parts: list[tuple[set[Hashable], list[Run]]] = []
    for trial in grouped(runs, lambda run: run.trial).values():
        tried: set[Hashable] = {run.key.point for run in trial}
        tried |= {tuple(asked_for(run, name) for name in given) for run in trial}
        near = [part for part in parts if not tried.isdisjoint(part[0])]
        parts = [part for part in parts if tried.isdisjoint(part[0])]
        parts.append(
            (tried.union(*(part[0] for part in near)), [*(r for part in near for r in part[1]), *trial])
        )
    return [part[1] for part in parts]
