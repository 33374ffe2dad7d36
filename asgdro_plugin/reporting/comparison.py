"""Each row's paired difference from one reference row."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

from asgdro_plugin.errors import UserError, composed, unknown_name
from asgdro_plugin.records.repairs import load_predictions
from asgdro_plugin.records.scores import split_and_score
from asgdro_plugin.reporting.intervals import Scored, over_trials, percentiles, resampled
from asgdro_plugin.reporting.results import AVERAGE, Cell, Difference, Report
from asgdro_plugin.reporting.runs import Run, grouped
from asgdro_plugin.reporting.selection import Pick

LEAST_TRIALS = 3
OVER_ALL, BY_GROUP = ("acc", "acc_avg"), ("worst_group_acc", "worst_inferred_group_acc", "acc_wg")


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
        names = {t: (t, r.variant, r.args.get("variant") or "", r.args["algorithm"]) for t, r in runs.items()}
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
        self._alike = grouped(runs, lambda run: (run.dataset, run.origin.data.released))

    def compared(self, row: Sequence[Cell], theirs: dict[Any, Cell]) -> Iterator[Cell]:
        by_domain: list[Any] = []
        for number, cell in enumerate(row):
            other = theirs.get((cell.test_env, cell.metric))
            trials = [trial for trial in cell.by_trial if other and trial in other.by_trial]
            if other is None or not trials:
                yield cell
                continue
            if cell.test_env == AVERAGE:  # The domains' examples are drawn independently.
                draws = np.mean(by_domain, axis=0) if len(by_domain) == number else None
            elif (draws := self._resampled(cell, other, trials, seed=number)) is not None:
                by_domain.append(draws)
            gaps = [cell.by_trial[trial] - other.by_trial[trial] for trial in trials]
            over_examples = None if draws is None else percentiles(100 * draws)
            yield replace(
                cell, difference=Difference(fmean(gaps), len(gaps), over_trials(gaps), over_examples)
            )

    def _resampled(self, cell: Cell, other: Cell, trials: Sequence[Hashable], seed: int) -> Any:
        pairs = []
        for trial in trials:
            picks = [next(pick for pick in each.picks if pick.run.trial == trial) for each in (cell, other)]
            first, second = (self._scored(pick, cell.metric) for pick in picks)
            orders = {pick.run.origin.data.order for pick in picks} - {""}
            is_regrouped = len({pick.run.origin.data.groups for pick in picks}) > 1
            if not (first and second and np.array_equal(first.rows, second.rows)):
                return None
            if len(orders) > 1 and not is_regrouped and not cell.test_env:  # Rows are known by position.
                return None
            pairs.append((first, second))
        return resampled(pairs, seed)

    def _scored(self, pick: Pick, metric: str) -> Scored | None:
        """Only where the stored predictions give the very figure that was recorded."""
        run, (name, metric) = pick.run, split_and_score(pick.record, metric)
        if metric not in OVER_ALL + BY_GROUP:
            return None
        saved, name = self._stored(run), f"env{run.args['test_envs'][0]}_in" if run.environments else name
        # The first release stored no answers, but a later run on the same splits did.
        twins = self._alike[run.dataset, run.origin.data.released] if run.origin.is_released else [run]
        answers = next(
            filter(None, (self._stored(twin).get("answers", {}).get(name) for twin in twins)), None
        )
        if not answers or saved.get("step") != pick.record["step"]:
            return None
        rows, targets, groups = (answers[key].numpy() for key in ("rows", "targets", "groups"))
        known, hits = targets >= 0, saved["predictions"][name].numpy() == targets
        groups = np.unique(groups[known] * (metric in BY_GROUP), return_inverse=True)[1]
        figure = (np.bincount(groups, hits[known]) / np.bincount(groups)).min()
        is_true = np.isclose(figure, pick.record[f"{name}_{metric}"], rtol=0, atol=1e-6)
        return Scored(rows[known], groups, hits[known]) if is_true else None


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
    seeds = {(cell.test_env, pick.run.trial, pick.run.args["seed"]) for cell in table for pick in cell.picks}
    if len(seeds) > len({each[:2] for each in seeds}):
        yield (
            f"{dataset}: within a trial, the rows share their split but not their seed. The intervals hold, "
            "and [[variant]]s, which share both, tend to narrow them."
        )
