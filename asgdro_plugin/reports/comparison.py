"""Each row's paired difference from one reference row."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from asgdro_plugin.data.grouped import split_name
from asgdro_plugin.errors import UserError, composed, unknown_name
from asgdro_plugin.grouping import grouped
from asgdro_plugin.intervals import Scored
from asgdro_plugin.reports.intervals import OnRows, of_worst_groups, over_trials, percentiles, resampled
from asgdro_plugin.reports.results import AVERAGE, Cell, Difference, Report
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.reports.selection import Pick
from asgdro_plugin.runs.repairs import load_predictions
from asgdro_plugin.training.records import key_of, split_and_metric

LEAST_TRIALS = 3


def compare(report: Report, name: str) -> None:
    references = _references(report.cells, name)
    report.against = references[min(references)] if len(set(references.values())) == 1 else name
    comparer, cells = _Comparer(report.runs), list[Cell]()
    for (dataset, _), table in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        theirs = {
            (cell.test_env, cell.metric): cell for cell in table if cell.title == references.get(dataset)
        }
        for row in grouped(table, lambda cell: cell.title).values():
            cells += comparer.compared(row, theirs)
    by_place = {(c.dataset, c.title, c.selection, c.test_env, c.metric): c for c in cells}
    report.cells = [by_place[c.dataset, c.title, c.selection, c.test_env, c.metric] for c in report.cells]
    for dataset, table in grouped(report.cells, lambda cell: cell.dataset).items():
        report.notes += _notes(table, references.get(dataset), name)


def _references(cells: Sequence[Cell], name: str) -> dict[str, str]:
    """For each data set that has it, the title of the row that the name means."""
    references, wanted = dict[str, str](), composed(name.strip()).casefold()
    for dataset, table in grouped(cells, lambda cell: cell.dataset).items():
        runs = {cell.title: cell.example for cell in table}
        names = {t: (t, r.variant, r.key.variant or "", r.key.algorithm) for t, r in runs.items()}
        ranks = ([t for t in runs if composed(names[t][rank]).casefold() == wanted] for rank in range(4))
        if len(found := next(filter(None, ranks), [])) > 1:
            raise UserError(
                f"On {dataset}, {name} may be any of: {'; '.join(found)}. Give --against one of them."
            )
        references |= {dataset: found[0]} if found else {}
    if not references:
        raise unknown_name("row for --against", name, dict.fromkeys(cell.example.variant for cell in cells))
    return references


class _Comparer:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._stored = cache(_stored)
        self._alike = grouped(runs, lambda run: (run.dataset, run.data.order or run.folder))

    def compared(self, row: Sequence[Cell], theirs: dict[Any, Cell]) -> Iterator[Cell]:
        by_domain: list[Any] = []
        for number, cell in enumerate(row):
            other = theirs.get((cell.test_env, cell.metric))
            trials = [trial for trial in cell.by_trial if other and trial in other.by_trial]
            if other is None or not trials:
                yield cell
                continue
            pairs = None if cell.test_env == AVERAGE else self._pairs(cell, other, trials)
            ends: tuple[float, float] | None = None
            if pairs and split_and_metric(cell.picks[0].record, cell.metric)[1].accuracy_of != "examples":
                ends = (
                    (0.0, 0.0) if cell is other else of_worst_groups(pairs)
                )  # A bootstrap is wrong for a minimum.
            elif pairs:
                by_domain.append(resampled(pairs, seed=number))
                ends = percentiles(by_domain[-1])
            elif cell.test_env == AVERAGE and len(by_domain) == number:
                ends = percentiles(
                    np.mean(by_domain, axis=0)
                )  # The domains' examples are drawn independently.
            gaps = [cell.by_trial[trial] - other.by_trial[trial] for trial in trials]
            over_examples = ends and (100 * ends[0], 100 * ends[1])
            difference = Difference(fmean(gaps), len(gaps), over_trials(gaps), over_examples)
            yield replace(cell, difference=difference, is_reference=cell is other)

    def _pairs(
        self, cell: Cell, other: Cell, trials: Sequence[Hashable]
    ) -> list[tuple[OnRows, OnRows]] | None:
        pairs = []
        for trial in trials:
            picks = [next(pick for pick in each.picks if pick.run.trial == trial) for each in (cell, other)]
            first, second = (self._scored(pick, cell.metric) for pick in picks)
            orders = {pick.run.data.order for pick in picks} - {""}
            is_regrouped = len({pick.run.data.groups for pick in picks}) > 1
            if not (first and second and np.array_equal(first.rows, second.rows)):
                return None
            if len(orders) > 1 and not is_regrouped and not cell.test_env:  # Rows are known by position.
                return None
            pairs.append((first, second))
        return pairs

    def _scored(self, pick: Pick, column: str) -> OnRows | None:
        """The model on its test examples, but only where its stored predictions give the recorded figure."""
        run = pick.run
        name, metric = split_and_metric(pick.record, column)
        if metric.accuracy_of is None:
            return None
        name = split_name(run.key.test_envs[0], "in") if run.environments else name
        saved = self._stored(run)
        # Any run on the same splits has the same answers.
        alike = [run, *self._alike[run.dataset, run.data.order or run.folder]]
        answers = next(
            filter(None, (self._stored(each).get("answers", {}).get(name) for each in alike)), None
        )
        if not answers or saved.get("step") != pick.record["step"]:
            return None
        rows, targets, groups = (answers[key].numpy() for key in ("rows", "targets", "groups"))
        known = targets >= 0
        hits = (saved["predictions"][name].numpy() == targets)[known]
        parts = {"examples": 0 * targets, "worst group": groups, "worst class": targets}[metric.accuracy_of]
        scored = Scored.of(parts[known], hits)
        figure = np.divide(*scored.tallies()).min()
        is_true = np.isclose(figure, pick.record[key_of(name, metric.name)], rtol=0, atol=1e-6)
        return OnRows(rows[known], scored) if is_true else None


def _stored(run: Run) -> dict[str, Any]:
    return load_predictions(run.folder) if run.folder.predictions.exists() else {}


def _notes(table: Sequence[Cell], reference: str | None, name: str) -> Iterator[str]:
    dataset = table[0].dataset
    if reference is None:
        yield f"{dataset} has no row {name}, so it has no differences."
        return
    others = [cell for cell in table if cell.title != reference]
    counts = {cell.title: cell.difference.trials if cell.difference else 0 for cell in reversed(others)}
    if few := [f"{title} {count}" for title, count in sorted(counts.items()) if count < LEAST_TRIALS]:
        yield (
            f"{dataset}: too few trials to tell a difference from noise. It takes {LEAST_TRIALS} or more "
            f"that {reference} has too, and these rows have: {', '.join(few)}."
        )
    seeds = {
        (cell.test_env, pick.run.trial, pick.run.config.flags.seed) for cell in table for pick in cell.picks
    }
    if len(seeds) > len({each[:2] for each in seeds}):
        yield (
            f"{dataset}: within a trial, the rows share their split but not their seed. The intervals hold, "
            "and [[variant]]s, which share both, tend to narrow them."
        )
