"""Which runs were made on the same data, and so share a table."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from asgdro_plugin.config.run_config import READING
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import some_of
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.runs import Run


def by_data(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """Each run under the name of its table. ``notes`` gets what a reader must know of that."""
    tables = list(_by_content([run for run in runs if run.data.examples]))
    fingerprinted = list(tables)
    for source, alike in grouped((run for run in runs if not run.data.examples), _source).items():
        # With no fingerprint, the data set's name decides, and then the folder that it was read from.
        found = [table for table in fingerprinted if source in map(_source, table)]
        if len(found) > 1:
            found = [table for table in found if _folders(alike) & _folders(table)]
        if len(found) == 1:
            found[0] += alike
        else:
            tables.append(alike)
    named = []
    for name, same in grouped(tables, _name).items():
        titles = [f"{name} ({remark})" for remark in _remarks(same)] if len(same) > 1 else [name]
        if len(same) > 1:
            notes.append(
                f"The runs on {name} saw different data, so each has its table: {'; '.join(titles)}."
            )
        for title, table in zip(titles, same, strict=True):
            named += [run if run.dataset == title else replace(run, dataset=title) for run in table]
            folders = _folders(table)
            if len(folders) > 1 and not all(run.data.order for run in table):
                notes.append(
                    f"{title}: some runs keep no full fingerprint, so nothing shows that their data_dir "
                    f"held the same data: {some_of(sorted(folders))}."
                )
    return named


def grouping_of(run: Run) -> Hashable:
    """How the flags name the run's groups."""
    return run.config.groupby, run.config.flags.group_column


def _by_content(runs: Sequence[Run]) -> Iterator[list[Run]]:
    """Groups that differ because the flags do are a setting of one table. Otherwise they are other data."""
    for same in grouped(runs, lambda run: (run.key.dataset, run.data.examples)).values():
        versions = {(grouping_of(run), run.data.groups) for run in same}
        is_edited = len(versions) > len(dict(versions))
        yield from grouped(same, lambda run: run.data.groups).values() if is_edited else [same]


def _source(run: Run) -> Hashable:
    return run.config.flags.dataset, *(getattr(run.config.flags, name) for name in READING)


def _folders(runs: Sequence[Run]) -> set[str]:
    return {str(Path(place)) for place in {run.args.get("data_dir") for run in runs} if place}


def _name(table: Sequence[Run]) -> str:
    """A user's data that has moved goes by the path that still exists."""
    return str(max(sorted({run.args["dataset"] for run in table}), key=lambda name: Path(name).exists()))


def _remarks(tables: Sequence[Sequence[Run]]) -> list[str]:
    """For each table, the setting or flag that tells it from the others, or else its fingerprint."""
    spec = DATASETS.built_in().get(tables[0][0].key.dataset)
    settings = list(spec.settings.model_fields) if spec else []

    def stated(run: Run, name: str) -> str:
        return str(
            run.config.hparams.get(name, "unset") if name in settings else run.args.get(name) or "unset"
        )

    for name in (*settings, *READING, "data_dir"):
        values = [{stated(run, name) for run in table} for table in tables]
        if sum(map(len, values)) == len(tables) == len(set().union(*values)):
            return [f"{name} {min(of_table)}" for of_table in values]
    return [f"data {table[0].data.short or 'unknown'}" for table in tables]
