"""A report's cells laid out as tables of text, ready for any format."""

from dataclasses import dataclass

from asgdro_plugin.reporting.results import AVERAGE, Cell, Report, grouped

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


def cell_text(cell: Cell | None, usual_trials: int) -> str:
    if cell is None:
        return MISSING
    text = f"{cell.mean:.1f}" if cell.stderr is None else f"{cell.mean:.1f} ± {cell.stderr:.1f}"
    return text if len(cell.values) == usual_trials else f"{text} ({_trials(len(cell.values))})"


def _trials(count: int) -> str:
    return f"{count} trial" + "s" * (count != 1)


def tables_of(report: Report) -> list[Table]:
    environments = {run.args["dataset"]: run.environments for run in report.runs}
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        trials = max(len(cell.values) for cell in cells)
        if rule == "validation":
            columns = list(dict.fromkeys(cell.metric for cell in cells))
            header = [METRIC_TITLES.get(metric, metric) for metric in columns]
            keys = {key for cell in cells for pick in cell.picks for key in pick.record["selection_keys"]}
            selected_on = " or ".join(sorted(keys))
        else:
            header = columns = [*environments[dataset], AVERAGE]
            selected_on = RULE_TITLES[rule]
        rows = []
        for algorithm, own in grouped(cells, lambda cell: cell.algorithm).items():
            by_column = {cell.test_env or cell.metric: cell for cell in own}
            rows.append([algorithm, *(cell_text(by_column.get(column), trials) for column in columns)])
        title = f"{dataset}: test accuracy (%), {_trials(trials)}, selected on {selected_on}"
        tables.append(Table(title, ["Algorithm", *header], rows))
    return tables
