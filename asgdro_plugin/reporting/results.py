"""A report's content: one cell per data set, algorithm, rule, test domain and metric."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.records.scores import display_scale
from asgdro_plugin.records.sweep_folder import jobs_not_started
from asgdro_plugin.reporting.caveats import caveats, pairs_lacking, pruning, uneven_searches, unlike_rows
from asgdro_plugin.reporting.rows import pooled
from asgdro_plugin.reporting.runs import STANDARD_METRICS, Run, grouped, load_runs
from asgdro_plugin.reporting.selection import DOMAIN_RULES, Pick, select

AVERAGE = "Avg"


def standard_error(values: Sequence[float]) -> float | None:
    """DomainBed's: the population standard deviation over √trials. One trial has none."""
    return float(np.std(values) / np.sqrt(len(values))) if len(values) > 1 else None


Interval = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """A row's figure less the reference's, over the trials that both have."""

    mean: float
    trials: int
    over_trials: Interval | None
    over_examples: Interval | None = None


@dataclass(frozen=True)
class Cell:
    example: Run
    """Any run of its row."""
    selection: str
    test_env: str | None
    metric: str
    mean: float
    by_trial: Mapping[Hashable, float]
    picks: Sequence[Pick] = ()
    difference: Difference | None = None
    was_pruned: bool = False
    """Whether its row's search was."""

    @property
    def dataset(self) -> str:
        return self.example.dataset

    @property
    def title(self) -> str:
        return self.example.title

    @property
    def values(self) -> list[float]:
        return list(self.by_trial.values())

    @property
    def stderr(self) -> float | None:
        return standard_error(self.values)

    @property
    def worst_group_sizes(self) -> list[int]:
        """One for each trial that knows it."""
        if not re.search("worst|_wg$", self.metric):
            return []
        return [size for pick in self.picks if (size := pick.run.worst_group_size(pick.record, self.metric))]

    def row(self, *, details: bool = False, is_compared: bool = False) -> dict[str, Any]:
        run, names = self.example, ("selection", "test_env", "metric", "mean", "stderr")
        row = {
            "dataset": self.dataset,
            "algorithm": run.args["algorithm"] if run.args.get("variant") else run.variant,
        }
        row |= {name: getattr(self, name) for name in names} | {
            "trials": len(self.values),
            "variant": run.variant,
        }
        note = "; ".join([*run.marks, *["pruned search"] * self.was_pruned])
        row |= {"note": note, "worst_group_size": min(self.worst_group_sizes, default=None)}
        if is_compared:
            found, unknown = self.difference, (None, None)
            ends = (
                *((found and found.over_trials) or unknown),
                *((found and found.over_examples) or unknown),
            )
            row |= {"difference": found and found.mean, "paired_trials": found.trials if found else 0}
            row |= dict(zip(("low", "high", "examples_low", "examples_high"), ends, strict=True))
        return row | ({"selected": [pick.details() for pick in self.picks]} if details else {})


@dataclass
class Report:
    root: Path
    runs: list[Run]
    left_out: dict[Path, str]
    """The folders that no cell counts, each with a phrase that says why."""
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)
    """What leave-one-out selection would need."""
    searches: list[Run] = field(default_factory=list)
    """The runs that chose the settings of fresh trials."""
    against: str | None = None

    def rows(self, details: bool) -> list[dict[str, Any]]:
        return [cell.row(details=details, is_compared=bool(self.against)) for cell in self.cells]

    @property
    def remarks(self) -> list[str]:
        return [*self.warnings, *self.lacking]

    @property
    def warnings(self) -> list[str]:
        return [f"{path} {reason}, and is left out." for path, reason in self.left_out.items()] + self.notes


def build_report(root: Path, selection: str | None = None, *, is_compared: bool = False) -> Report:
    report = Report(root, *load_runs(root))
    placed = pooled(report.runs)
    report.runs, report.searches, report.notes = placed.runs, placed.searches, placed.notes
    report.left_out |= {
        run.folder.path: "repeats a winner that a later search replaced" for run in placed.outdated
    }
    order = {name: position for position, name in enumerate(ALGORITHMS.built_in())}
    experiments = grouped(report.runs, lambda run: (run.dataset, run.title))
    rank = {names: order.get(runs[0].args["algorithm"], len(order)) for names, runs in experiments.items()}
    for names in sorted(experiments, key=lambda pair: (pair[0], rank[pair], pair[1])):
        runs, start = experiments[names], len(report.cells)
        if runs[0].environments:
            for rule in _rules_for(runs, selection):
                report.cells += _domain_cells(rule, runs)
        elif selection in (None, "validation"):
            report.cells += _fixed_split_cells(runs)
        if any(run.args.get("prune") for run in runs + report.searches if (run.dataset, run.title) == names):
            report.cells[start:] = [replace(cell, was_pruned=True) for cell in report.cells[start:]]
        report.left_out |= _uncounted(runs, report.cells[start:], selection)
        report.notes += caveats(runs)
    for table in grouped(report.runs, lambda run: run.dataset).values():
        report.notes += [
            *unlike_rows(table),
            *pruning(table + [r for r in report.searches if r.dataset == table[0].dataset]),
        ]
    report.notes += uneven_searches(
        [*report.runs, *report.searches],
        counts_grids=is_compared or any(run.args.get("variant") for run in report.runs),
    )
    picks = (pick for cell in report.cells for pick in cell.picks)
    if blind := {pick.run.folder.path for pick in picks if not np.isfinite(pick.validation)}:
        report.notes.append(f"{len(blind)} run(s), such as {min(blind)}, had no validation score.")
    if waiting := jobs_not_started(root):
        report.notes.append(
            f"{len(waiting)} jobs of the latest launch have not started, such as {waiting[0].name}."
        )
    if selection in (None, "leave_one_out"):
        report.lacking += pairs_lacking(report.runs)
    return report


def _rules_for(runs: Sequence[Run], selection: str | None) -> list[str]:
    reason = next(filter(None, (run.why_only_validation_selects for run in runs)), None)
    if reason and selection in DOMAIN_RULES.keys() - {"training_domain"}:
        raise UserError(
            f"{runs[0].title} on {runs[0].dataset} cannot be reported under {selection} selection: {reason}. "
            "Use --selection training_domain."
        )
    return [rule for rule in (["training_domain"] if reason else DOMAIN_RULES) if selection in (None, rule)]


def _uncounted(runs: Sequence[Run], cells: Sequence[Cell], selection: str | None) -> dict[Path, str]:
    """A run that lost its trial's selection was counted, and so was one that --selection passes over."""
    by_pairs = (pick.run for cell in cells if cell.selection == "leave_one_out" for pick in cell.picks)
    paired, reasons = {(run.trial, *run.args["test_envs"]) for run in by_pairs}, {}
    for run in runs:
        held_out, path = run.args["test_envs"], run.folder.path
        if not run.environments:
            scores = (
                record.get(f"test_{metric}") for record in run.records for metric in [*run.headline, "acc"]
            )
            if not run.is_pruned and all(score is None for score in scores):
                reasons[path] = "has no labelled test examples"
        elif not held_out:
            reasons[path] = "holds out no domain, so it has no test score"
        elif len(held_out) > 2:
            reasons[path] = f"holds out {len(held_out)} domains, which no selection rule reads"
        elif len(held_out) == 2 and selection in (None, "leave_one_out"):
            places = ((run.trial, env) for env in held_out)
            if paired.isdisjoint(places):
                reasons[path] = "holds out two domains, and leave-one-out selection lacks its other runs"
    return reasons


def _domain_cells(rule: str, runs: Sequence[Run]) -> Iterator[Cell]:
    trials, cells = grouped(runs, lambda run: run.trial), []
    for env, name in enumerate(runs[0].environments):
        held_out = (
            [run for run in trials[trial] if env in run.args["test_envs"]] for trial in sorted(trials)
        )
        if picks := [pick for own in held_out if (pick := select(rule, own, env))]:
            values: dict[Hashable, float] = {p.run.trial: 100 * p.record[f"env{env}_in_acc"] for p in picks}
            cells.append(Cell(runs[0], rule, name, "acc", float(np.mean([*values.values()])), values, picks))
    yield from cells
    if len(cells) == len(runs[0].environments):
        # The mean is DomainBed's. It has an error only where every domain has the same trials.
        is_even = all(cell.by_trial.keys() == cells[0].by_trial.keys() for cell in cells)
        means = {
            t: float(np.mean([cell.by_trial[t] for cell in cells])) for t in cells[0].by_trial if is_even
        }
        yield Cell(runs[0], rule, AVERAGE, "acc", float(np.mean([cell.mean for cell in cells])), means)


def validation_picks(runs: Sequence[Run]) -> list[Pick]:
    """Each trial's best run and checkpoint, for one row with fixed splits."""
    trials = grouped(runs, lambda run: run.trial)
    return [pick for trial in sorted(trials) if (pick := select("validation", trials[trial]))]


def _fixed_split_cells(runs: Sequence[Run]) -> Iterator[Cell]:
    picks = validation_picks(runs)
    for metric in dict.fromkeys([*runs[0].headline, *STANDARD_METRICS]):
        if scored := [pick for pick in picks if pick.record.get(f"test_{metric}") is not None]:
            values: dict[Hashable, float] = {
                p.run.trial: display_scale(metric) * p.record[f"test_{metric}"] for p in scored
            }
            yield Cell(
                runs[0], "validation", None, metric, float(np.mean([*values.values()])), values, scored
            )
