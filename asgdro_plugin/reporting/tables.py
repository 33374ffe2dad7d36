"""A report's cells laid out as tables of text, ready for any format."""

from collections.abc import Iterable
from dataclasses import dataclass

from asgdro_plugin.records.metrics import decimals, display_scale
from asgdro_plugin.reporting.results import AVERAGE, Cell, Report
from asgdro_plugin.reporting.runs import grouped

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
    places = decimals(cell.metric)
    text = f"{cell.mean:.{places}f}" + ("" if cell.stderr is None else f" ± {cell.stderr:.{places}f}")
    if not cell.values:
        return f"{text} (no trial has every domain)"
    return text if len(cell.values) == usual_trials else f"{text} ({_trials(len(cell.values))})"


def _trials(count: int) -> str:
    return f"{count} trial" + "s" * (count != 1)


def tables_of(report: Report) -> list[Table]:
    examples = {run.args["dataset"]: run for run in report.runs}
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        trials = max(len(cell.values) for cell in cells)
        is_fixed = rule == "validation"
        columns = examples[dataset].headline if is_fixed else [*examples[dataset].environments, AVERAGE]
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
    return tables


def _any_of(names: Iterable[str]) -> str:
    return " or ".join(sorted(set(names)))
