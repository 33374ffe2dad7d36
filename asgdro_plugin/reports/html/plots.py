"""One data set's plots. They follow its first selection rule."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

import numpy as np

from asgdro_plugin.data.metrics import metric_named
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.html.drawing import Plot, drawing, finished, new_axes
from asgdro_plugin.reports.results import AVERAGE, Cell, Report
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.reports.selection import Pick
from asgdro_plugin.reports.tables import METRIC_TITLES, columns_of
from asgdro_plugin.runs.domainbed.records import group_weights_in, selection_keys_in
from asgdro_plugin.training.records import metric_in
from asgdro_plugin.training.selection import validation_value

MOST_GROUPS = 10
Colours = dict[str, str]


def plots_of(report: Report) -> list[Plot]:
    cells = [c for c in report.cells if c.selection == report.cells[0].selection and c.test_env != AVERAGE]
    picks = {
        algorithm: list({id(pick.run): pick for cell in of_row for pick in cell.picks}.values())
        for algorithm, of_row in grouped(cells, lambda cell: cell.title).items()
    }
    colours = {algorithm: f"C{i % 10}" for i, algorithm in enumerate(picks)}
    with drawing():
        return [
            *_differences(report),
            _learning_curves(picks, colours),
            *_group_accuracies(cells, picks, colours),
            *_sensitivity(report.searches or report.runs, colours),
            *(plot for algorithm, of_row in picks.items() for plot in _group_weights(algorithm, of_row[0])),
        ]


def _differences(report: Report) -> Iterator[Plot]:
    compared = (cell for cell in report.cells if cell.difference and not cell.is_reference)
    cells = [cell for cell in compared if cell.selection == report.cells[0].selection]
    for column, of_row in grouped(cells, lambda cell: cell.test_env or cell.metric).items():
        if column not in columns_of(report, of_row[0].dataset):
            continue
        axes = new_axes(
            METRIC_TITLES.get(column, column),
            f"{metric_named(of_row[0].metric).words}, less {report.against}'s",
            "",
            len(of_row),
        )
        axes.axvline(0, color="0.6", lw=1)
        for kind, shift, colour in [("over_trials", -0.12, "C0"), ("over_examples", 0.12, "C1")]:
            found = [
                (i + shift, ends) for i, cell in enumerate(of_row) if (ends := getattr(cell.difference, kind))
            ]
            if found:
                places, ends = zip(*found, strict=True)
                axes.hlines(
                    places, *zip(*ends, strict=True), color=colour, lw=2, label=kind.replace("_", " ")
                )
        means = [cell.difference.mean for cell in of_row if cell.difference]
        axes.plot(means, range(len(of_row)), "o", color="black", ms=4, label="mean")
        axes.set_yticks(range(len(of_row)), [textwrap.fill(cell.title, 24) for cell in of_row])
        axes.set_ylim(len(of_row) - 0.5, -0.5)
        yield finished(axes, "Paired differences with 95% intervals. One that crosses 0 may be noise.")


def _validation_metric(runs: Iterable[Run]) -> str:
    names = {metric_in(selection_keys_in(run.records[0])[0]).words for run in runs}
    return f"validation {' or '.join(sorted(names))}"


def _validation_curve(run: Run) -> list[float]:
    keys = selection_keys_in(run.records[0])
    values = [validation_value({**record, "selection_keys": keys}) for record in run.records]
    return [np.nan if value is None else metric_in(keys[0]).scale * value for value in values]


def _learning_curves(picks: dict[str, list[Pick]], colours: Colours) -> Plot:
    axes = new_axes(
        "Learning curves",
        "step",
        _validation_metric(pick.run for of_row in picks.values() for pick in of_row),
    )
    for algorithm, of_row in picks.items():
        for i, pick in enumerate(of_row):
            steps, scores = [record["step"] for record in pick.run.records], _validation_curve(pick.run)
            axes.plot(
                steps, scores, color=colours[algorithm], lw=1, alpha=0.7, label=None if i else f" {algorithm}"
            )
            step = pick.record["step"]
            axes.plot(step, scores[steps.index(step)], "o", color=colours[algorithm], ms=4)
    return finished(axes, "One line per selected run, with a dot at its selected step.")


def _group_accuracies(
    cells: Sequence[Cell], picks: dict[str, list[Pick]], colours: Colours
) -> Iterator[Plot]:
    means: dict[str, dict[str, float]] = {algorithm: {} for algorithm in picks}
    for cell in cells:
        if cell.test_env:
            means[cell.title][cell.test_env] = cell.mean
    for algorithm, of_row in picks.items():
        scores = (item for pick in of_row for item in pick.record.get("test_group_accs", {}).items())
        for name, items in grouped(scores, lambda item: str(item[0])).items():
            means[algorithm][name] = 100 * float(np.mean([accuracy for _, accuracy in items]))
    names = list(dict.fromkeys(name for of_row in means.values() for name in of_row))
    if not names:
        return
    hardest = set(
        sorted(names, key=lambda n: min(of_row.get(n, 100) for of_row in means.values()))[:MOST_GROUPS]
    )
    shown = [name for name in names if name in hardest]
    axes, height = new_axes("Accuracy by group", "test accuracy (%)", ""), 0.8 / len(means)
    for i, (algorithm, own_means) in enumerate(means.items()):
        widths = [own_means.get(name, np.nan) for name in shown]
        places = np.arange(len(shown)) - 0.4 + (i + 0.5) * height
        axes.barh(places, widths, height, color=colours[algorithm], label=f" {algorithm}")
    axes.set_yticks(range(len(shown)), shown)
    axes.invert_yaxis()
    hardest_of = f"The {len(shown)} hardest of {len(names)} groups"
    which = hardest_of if len(shown) < len(names) else "Each group or held-out domain"
    yield finished(axes, f"{which}, as a mean over trials.")


def _sensitivity(runs: Sequence[Run], colours: Colours) -> Iterator[Plot]:
    scored = (run for run in runs if run.title in colours and len(run.key.test_envs) <= 1)
    rows = grouped((run for run in scored if run.reads("rho") and not run.is_pruned), lambda run: run.title)
    tried = [run for row in rows.values() if len({r.config.hparams["rho"] for r in row}) > 1 for run in row]
    if not tried:
        return
    axes = new_axes("Sensitivity to rho", "rho", f"best {_validation_metric(tried)}")
    values = sorted({run.config.hparams["rho"] for run in tried})
    for algorithm, of_row in grouped(tried, lambda run: run.title).items():
        best = [
            (values.index(r.config.hparams["rho"]), np.nanmax([-np.inf, *_validation_curve(r)]))
            for r in of_row
        ]
        means = sorted((x, np.mean([y for _, y in same])) for x, same in grouped(best, itemgetter(0)).items())
        axes.plot(*zip(*best, strict=True), ".", color=colours[algorithm], alpha=0.35)
        axes.plot(*zip(*means, strict=True), "o-", color=colours[algorithm], label=f" {algorithm}")
    axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
    yield finished(axes, "A dot per run, whatever its other settings, and their mean. Validation data only.")


def _group_weights(algorithm: str, pick: Pick) -> Iterator[Plot]:
    run = pick.run
    weights = np.array([group_weights_in(record) for record in run.records])
    if len(weights) < 2 or weights.shape[1] < 2:  # One step is no curve.
        return
    trained = [name for i, name in enumerate(run.environments) if i not in run.key.test_envs]
    names = run.records[0].get("group_names", trained)
    axes = new_axes(f"Group weights of {algorithm}", "step", "weight")
    for group in sorted(np.argsort(-weights.max(0))[:MOST_GROUPS]):
        steps = [record["step"] for record in run.records]
        axes.plot(steps, weights[:, group], ".-", ms=3, label=f" {names[group]}")
    largest = f" The {MOST_GROUPS} largest of {len(names)}." if len(names) > MOST_GROUPS else ""
    yield finished(axes, f"In {run.folder.path.name}.{largest}")
