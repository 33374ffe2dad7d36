"""A report's cells laid out as tables of text, ready for any format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
METRIC_TITLES = {
    "acc": "Average",
    "worst_group_acc": "Worst group",
    "worst_inferred_group_acc": "Worst inferred group",
    **{
        f"{split}_acc_wg": f"Worst group, {split.replace('_', ' ')}"
        for split in ("whole", "no_head", "no_body", "head_control", "body_control")
    },
}
NOISES = {
    "over_trials": "over trials, which covers seeds and drawn splits but not the choice of test examples",
    "over_examples": "over test examples, from a paired bootstrap, which covers their choice but not seeds",
}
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
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        trials, is_fixed = max(len(cell.values) for cell in cells), rule == "validation"
        columns = columns_of(report, dataset)
        header = ["Algorithm", *(METRIC_TITLES.get(name, name) if is_fixed else name for name in columns)]
        rows = {
            title: [next((c for c in own if (c.test_env or c.metric) == column), None) for column in columns]
            for title, own in grouped(cells, lambda cell: cell.title).items()
        }
        keys = (key for cell in cells for pick in cell.picks for key in pick.record.get("selection_keys", ()))
        basis = f"selected on {_any_of(keys) if is_fixed else RULE_TITLES[rule]}"
        unit = " (%)" if display_scale(cells[0].metric) == 100 else ""
        what = "accuracy" if all("acc" in cell.metric for cell in cells) else "results"
        body = [[title, *(cell_text(cell, trials) for cell in row)] for title, row in rows.items()]
        table = Table(f"{dataset}: test {what}{unit}, {_trials(trials)}, {basis}", [*header], body)
        if is_fixed:
            _add_samplers_and_sizes(table, [[cell for cell in row if cell] for row in rows.values()])
        tables += [
            table,
            *_differences(
                f"{dataset}: difference from {report.against} in test {what}, {basis}", header, rows
            ),
        ]
    return tables + averages_of(report)


def columns_of(report: Report, dataset: str) -> list[str]:
    runs = [run for run in report.runs if run.dataset == dataset]
    if runs[0].environments:
        return _domains_asked_for(runs)
    return list(dict.fromkeys(name for run in runs for name in run.headline))


def _add_samplers_and_sizes(table: Table, rows: Sequence[Sequence[Cell]]) -> None:
    sizes = [sorted({size for cell in row for size in cell.worst_group_sizes}) for row in rows]
    table.header.extend(["Sampler", *["Examples in worst group"] * any(sizes)])
    for line, row, own in zip(table.rows, rows, sizes, strict=True):
        line.append(
            _any_of(p.run.hparams.get("sampler", "unknown") or "its own" for cell in row for p in cell.picks)
        )
        if any(sizes):
            line.append(" to ".join(f"{size:,}" for size in sorted({*own[:1], *own[-1:]})) or "unknown")


def _differences(title: str, header: list[str], rows: Mapping[str, Sequence[Cell | None]]) -> Iterator[Table]:
    for kind, noise in NOISES.items():
        found = [cell.difference for row in rows.values() for cell in row if cell and cell.difference]
        if found and (kind == "over_trials" or any(each.over_examples for each in found)):
            body = [[name, *(_difference_text(cell, kind) for cell in row)] for name, row in rows.items()]
            yield Table(f"{title}, with a 95% interval {noise}", header, body)


def _difference_text(cell: Cell | None, kind: str) -> str:
    if cell is None or cell.difference is None:
        return MISSING if cell is None else "no trial in common"
    places, interval = decimals(cell.metric), getattr(cell.difference, kind)
    if interval is None:
        return f"{cell.difference.mean:+.{places}f} ({'1 trial' if kind == 'over_trials' else 'no interval'})"
    return "{:+.{n}f} [{:+.{n}f}, {:+.{n}f}]".format(cell.difference.mean, *interval, n=places)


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
        for algorithm, own in grouped(cells, lambda cell: cell.title).items():
            by_dataset = {cell.dataset: cell for cell in own}
            mean = f"{fmean(cell.mean for cell in own):.1f}" if len(own) == len(datasets) else MISSING
            rows.append([algorithm, *(cell_text(by_dataset.get(name), trials) for name in datasets), mean])
        # Two versions of one data set must not count as two data sets.
        names = {run.args["dataset"] for run in report.runs if run.dataset in datasets}
        if 1 < len(datasets) <= len(names):
            title = f"Averages: test accuracy (%), {_trials(trials)}, selected on {RULE_TITLES[rule]}"
            tables.append(Table(title, ["Algorithm", *datasets, AVERAGE], rows))
    return tables


def selections_of(report: Report) -> list[Table]:
    """What stands behind each cell: every trial's hyperparameters, step and checkpoint."""
    tables = []
    for (dataset, rule), cells in grouped(report.cells, lambda cell: (cell.dataset, cell.selection)).items():
        picks = {(c.title, c.test_env or "", id(p.record)): p for c in cells for p in c.picks}
        varied = _varied_hparams(run for run in [*report.runs, *report.searches] if run.dataset == dataset)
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
