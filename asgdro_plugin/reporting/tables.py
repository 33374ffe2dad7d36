"""A report's cells laid out as tables of text, ready for any format."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from asgdro_plugin.records.scores import decimals, display_scale
from asgdro_plugin.reporting.results import AVERAGE, Cell, Report
from asgdro_plugin.reporting.runs import Run, grouped
from asgdro_plugin.seeding import replicate_number

RULE_TITLES = {
    "training_domain": "training-domain validation",
    "leave_one_out": "leave-one-domain-out validation",
    "oracle": "test-domain validation (oracle)",
}
METRIC_TITLES = {"acc": "Average", "worst_group_acc": "Worst group"}
MISSING = "no runs"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    is_numeric: bool = True


def cell_text(cell: Cell | None, usual_trials: int) -> str:
    if cell is None:
        return MISSING
    places = decimals(cell.metric)
    text = f"{cell.mean:.{places}f}" + ("" if cell.stderr is None else f" ± {cell.stderr:.{places}f}")
    if not cell.values:
        return f"{text} (uneven trials)"
    return text if len(cell.values) == usual_trials else f"{text} ({_trials(len(cell.values))})"


def _trials(count: int) -> str:
    return f"{count} trial" + "s" * (count != 1)


def tables_of(report: Report) -> list[Table]:
    examples = {run.dataset: run for run in report.runs}
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        trials = max(len(cell.values) for cell in cells)
        is_fixed = rule == "validation"
        own_runs = [run for run in report.runs if run.dataset == dataset]
        columns = examples[dataset].headline if is_fixed else _domains_asked_for(own_runs)
        header = ["Algorithm", *(METRIC_TITLES.get(name, name) if is_fixed else name for name in columns)]
        rows = []
        for algorithm, own in grouped(cells, lambda cell: cell.algorithm).items():
            by_column = {cell.test_env or cell.metric: cell for cell in own}
            rows.append([algorithm, *(cell_text(by_column.get(column), trials) for column in columns)])
            if is_fixed:
                rows[-1].append(_any_of(pick.run.hparams.get("sampler", "unknown") for pick in own[0].picks))
        if is_fixed:
            keys = (key for cell in cells for pick in cell.picks for key in pick.record["selection_keys"])
            header.append("Sampler")
        unit = " (%)" if display_scale(cells[0].metric) == 100 else ""
        title = f"{dataset}: test results{unit}, {_trials(trials)}, selected on "
        tables.append(Table(title + (_any_of(keys) if is_fixed else RULE_TITLES[rule]), header, rows))
    return tables + averages_of(report)


def _domains_asked_for(runs: list[Run]) -> list[str]:
    asked = {run.args["test_envs"][0] for run in runs if len(run.args["test_envs"]) == 1}
    names = [name for env, name in enumerate(runs[0].environments) if env in asked]
    return [*names, AVERAGE] if names == runs[0].environments else names


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(sorted(set(names)))


def averages_of(report: Report) -> list[Table]:
    """Each data set's Avg, and their mean, where there are several data sets of domains."""
    tables, averages = [], [cell for cell in report.cells if cell.test_env == AVERAGE]
    for rule, cells in grouped(averages, lambda c: c.selection).items():
        datasets = sorted({cell.dataset for cell in cells})
        trials = max(len(cell.values) for cell in cells)
        rows = []
        for algorithm, own in grouped(cells, lambda cell: cell.algorithm).items():
            by_dataset = {cell.dataset: cell for cell in own}
            mean = f"{fmean(cell.mean for cell in own):.1f}" if len(own) == len(datasets) else MISSING
            rows.append([algorithm, *(cell_text(by_dataset.get(name), trials) for name in datasets), mean])
        # Two versions of one data set must not count as two data sets.
        names = {run.args["dataset"] for run in report.runs if run.dataset in datasets}
        if 1 < len(datasets) <= len(names):
            title = f"Averages: test results (%), {_trials(trials)}, selected on {RULE_TITLES[rule]}"
            tables.append(Table(title, ["Algorithm", *datasets, AVERAGE], rows))
    return tables


def selections_of(report: Report) -> list[Table]:
    """What stands behind each cell: every trial's hyperparameters, step and checkpoint."""
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        picks = {(c.algorithm, c.test_env or "", id(p.record)): p for c in cells for p in c.picks}
        varied = _varied_hparams(run for run in report.runs if run.dataset == dataset)
        rows = []
        for (algorithm, test_env, _), pick in picks.items():
            run, hparams = pick.run, pick.run.hparams
            trial = replicate_number(run.args) if rule == "validation" else run.args["trial_seed"]
            values = ", ".join(f"{name}={_brief(hparams[name])}" for name in varied if name in hparams)
            place = pick.checkpoint or f"not kept by {run.folder.path}"
            rows.append([algorithm, test_env, str(trial), str(pick.record["step"]), values, str(place)])
        header = ["Algorithm", "Test domain", "Trial", "Step", "Hyperparameters that vary", "Checkpoint"]
        title = f"{dataset}: the models selected on {RULE_TITLES.get(rule, rule)}"
        tables.append(Table(title, header, rows, is_numeric=False))
    return tables


def _varied_hparams(runs: Iterable[Run]) -> list[str]:
    values = defaultdict(set)
    for run in runs:
        for name, value in run.hparams.items():
            values[name].add(repr(value))
    return sorted(name for name, seen in values.items() if len(seen) > 1)


def _brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
