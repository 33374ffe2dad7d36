"""Which runs were made on the same data, and so share a table."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.records.run_folder import SPLIT
from asgdro_plugin.reporting.runs import Run, grouped
from asgdro_plugin.training.identity import GROUPING, READING


def by_data(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Each under the name of its table. ``notes`` gets what a reader must know of that."""
    tables = list(_by_content([run for run in runs if run.origin.data.examples]))
    for alike in grouped((run for run in runs if not run.origin.data.examples), _source).values():
        for part in _uncontradicted(alike):
            found = [table for table in tables if _may_join(part, table)]
            for sign in (_folders, _sweeps):
                if len(found) > 1:
                    found = [table for table in found if not sign(part).isdisjoint(sign(table))] or found
            if len(found) == 1:
                found[0] += part
            else:
                tables.append(part)
    named = []
    for name, same in grouped(tables, _name).items():
        titles = [f"{name} ({remark})" for remark in _remarks(same)] if len(same) > 1 else [name]
        if len(same) > 1:
            notes.append(
                f"The runs on {name} saw different data, so each has its table: {'; '.join(titles)}."
            )
        for title, table in zip(titles, same, strict=True):
            named += [replace(run, dataset=title) for run in table]
            if len(folders := _folders(table)) > 1 and not all(run.origin.data.examples for run in table):
                notes.append(
                    f"{title}: some runs keep no full fingerprint, so nothing shows that their data_dir "
                    f"held the same data: {some_of(sorted(folders))}."
                )
    return named


def grouping_of(run: Run) -> tuple[str, ...]:
    return tuple(repr(run.args.get(name)) for name in GROUPING)


def _by_content(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Groups that differ because the flags do are a setting of one table. Otherwise they are other data."""
    for same in grouped(runs, lambda run: (run.identity.flags["dataset"], run.origin.data.examples)).values():
        versions = {(grouping_of(run), run.origin.data.groups) for run in same}
        is_edited = len(versions) > len(dict(versions))
        yield from grouped(same, lambda run: run.origin.data.groups).values() if is_edited else [same]


def _source(run: Run) -> Hashable:
    return run.args.get("began_at") or run.args["dataset"], *(repr(run.args.get(name)) for name in READING)


def _splitting(run: Run) -> Hashable:
    """All that the first release's fingerprint depends on, beside the data."""
    flags = [run.args.get(n) for n in ("test_envs", "holdout_fraction", "uda_holdout_fraction", "fold")]
    is_drawn = run.environments or (run.folder.path / SPLIT).exists()
    trial = run.args["trial_seed"] if is_drawn else None
    return repr([flags, grouping_of(run), trial, run.hparams.get("score_training_data", True)])


def _is_contradictory(runs: Sequence[Run]) -> bool:
    versions = {(_splitting(run), run.origin.data.released) for run in runs if run.origin.data.released}
    return len(versions) > len(dict(versions))


def _uncontradicted(runs: list[Run]) -> Iterator[list[Run]]:
    if not _is_contradictory(runs):
        yield runs
        return
    for near in grouped(runs, lambda run: run.args.get("data_dir")).values():
        yield from (
            grouped(near, lambda r: r.origin.data.released).values() if _is_contradictory(near) else [near]
        )


def _may_join(older: Sequence[Run], table: Sequence[Run]) -> bool:
    is_its_data = table[0].origin.data.examples and _source(older[0]) in map(_source, table)
    said = {(_splitting(run), run.origin.data.released) for run in table if run.origin.data.released}
    fingerprinted = [(_splitting(run), run.origin.data.released) for run in older if run.origin.data.released]
    return bool(is_its_data) and all(each in said or each[0] not in dict(said) for each in fingerprinted)


def _folders(runs: Sequence[Run]) -> set[str]:
    return {str(Path(run.args["data_dir"])) for run in runs if run.args.get("data_dir")}


def _sweeps(runs: Sequence[Run]) -> set[str]:
    """What the jobs' folders are called, less their draw and trial. Other data gets other names."""
    return {str(run.folder.path).rpartition("_draw")[0] for run in runs} - {""}


def _name(table: Sequence[Run]) -> str:
    """A user's data that has moved goes by the path that still exists."""
    return str(max(sorted({run.args["dataset"] for run in table}), key=lambda name: Path(name).exists()))


def _remarks(tables: Sequence[Sequence[Run]]) -> list[str]:
    """The setting or flag that tells them apart, or else their fingerprints."""
    spec = DATASETS.built_in().get(tables[0][0].args["dataset"])
    settings = {name: field.default for name, field in spec.settings.model_fields.items()} if spec else {}

    def stated(run: Run, name: str) -> str:
        return str(
            run.hparams.get(name, settings[name]) if name in settings else run.args.get(name) or "unset"
        )

    for name in (*settings, *READING, "data_dir"):
        values = [{stated(run, name) for run in table} for table in tables]
        if sum(map(len, values)) == len(tables) == len(set().union(*values)):
            return [f"{name} {min(own)}" for own in values]
    data = [table[0].origin.data for table in tables]
    return [f"data {each.short if each.examples else each.released[-12:-4] or 'unknown'}" for each in data]
