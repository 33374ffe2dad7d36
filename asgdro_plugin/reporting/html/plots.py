"""One data set's plots. They follow its first selection rule."""

import base64
import io
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, takewhile
from operator import itemgetter
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asgdro_plugin.records.run_folder import Record
from asgdro_plugin.records.scores import display_scale, metric_name, validation_score
from asgdro_plugin.reporting.results import AVERAGE, Cell, Report
from asgdro_plugin.reporting.runs import Run, grouped
from asgdro_plugin.reporting.selection import Pick
from asgdro_plugin.reporting.tables import METRIC_TITLES, columns_of

MOST_GROUPS = 10
Colours = dict[str, str]
STYLE = {
    "text.parse_math": False,  # A name with dollar signs stays text.
    "svg.hashsalt": "asgdro",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
}


class Plot(NamedTuple):
    title: str
    caption: str
    svg_base64: str


def plots_of(report: Report) -> list[Plot]:
    cells = [c for c in report.cells if c.selection == report.cells[0].selection and c.test_env != AVERAGE]
    picks = {
        algorithm: list({id(pick.run): pick for cell in own for pick in cell.picks}.values())
        for algorithm, own in grouped(cells, lambda cell: cell.title).items()
    }
    colours = {algorithm: f"C{i % 10}" for i, algorithm in enumerate(picks)}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout")
        return [
            *_differences(report),
            _learning_curves(picks, colours),
            *_group_accuracies(cells, picks, colours),
            *_sensitivity(report.searches or report.runs, colours),
            *(plot for algorithm, own in picks.items() for plot in _group_weights(algorithm, own[0])),
        ]


def _axes(title: str, x: str, y: str, rows: int = 0) -> Axes:
    axes = Figure(figsize=(5.4, max(3, 0.8 + 0.3 * rows)), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    return axes


def _finished(axes: Axes, caption: str) -> Plot:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    svg = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(axes.get_title("left"), caption, base64.b64encode(svg.getvalue()).decode())


def _differences(report: Report) -> Iterator[Plot]:
    cells = [cell for cell in report.cells if cell.selection == report.cells[0].selection and cell.difference]
    for column, own in grouped(cells, lambda cell: cell.test_env or cell.metric).items():
        if column not in columns_of(report, own[0].dataset):
            continue
        axes = _axes(
            METRIC_TITLES.get(column, column),
            f"{metric_name(own[0].metric)}, less {report.against}'s",
            "",
            len(own),
        )
        axes.axvline(0, color="0.6", lw=1)
        for kind, shift, colour in [("over_trials", -0.12, "C0"), ("over_examples", 0.12, "C1")]:
            found = [
                (i + shift, ends) for i, cell in enumerate(own) if (ends := getattr(cell.difference, kind))
            ]
            if found:
                places, ends = zip(*found, strict=True)
                axes.hlines(
                    places, *zip(*ends, strict=True), color=colour, lw=2, label=kind.replace("_", " ")
                )
        means = [cell.difference.mean for cell in own if cell.difference]
        axes.plot(means, range(len(own)), "o", color="black", ms=4, label="mean")
        axes.set_yticks(range(len(own)), [textwrap.fill(cell.title, 24) for cell in own])
        axes.set_ylim(len(own) - 0.5, -0.5)
        yield _finished(axes, "Paired differences with 95% intervals. One that crosses 0 may be noise.")


def _validation_metric(runs: Iterable[Run]) -> str:
    names = {metric_name(run.records[0].get("selection_keys", ["acc"])[0]) for run in runs}
    return f"validation {' or '.join(sorted(names))}"


def _validation_curve(run: Run) -> list[float]:
    keys = run.records[0].get("selection_keys") or [
        f"env{i}_out_acc" for i in range(len(run.environments)) if i not in run.args["test_envs"]
    ]
    scores = [validation_score({**record, "selection_keys": keys}) for record in run.records]
    return [display_scale(keys[0]) * score if np.isfinite(score) else np.nan for score in scores]


def _learning_curves(picks: dict[str, list[Pick]], colours: Colours) -> Plot:
    axes = _axes(
        "Learning curves", "step", _validation_metric(pick.run for own in picks.values() for pick in own)
    )
    for algorithm, own in picks.items():
        for i, pick in enumerate(own):
            steps, scores = [record["step"] for record in pick.run.records], _validation_curve(pick.run)
            axes.plot(
                steps, scores, color=colours[algorithm], lw=1, alpha=0.7, label=None if i else f" {algorithm}"
            )
            step = pick.record["step"]
            axes.plot(step, scores[steps.index(step)], "o", color=colours[algorithm], ms=4)
    return _finished(axes, "One line per selected run, with a dot at its selected step.")


def _group_accuracies(
    cells: Sequence[Cell], picks: dict[str, list[Pick]], colours: Colours
) -> Iterator[Plot]:
    means: dict[str, dict[str, float]] = {algorithm: {} for algorithm in picks}
    for cell in cells:
        if cell.test_env:
            means[cell.title][cell.test_env] = cell.mean
    for algorithm, own in picks.items():
        scores = (item for pick in own for item in pick.record.get("test_group_accs", {}).items())
        for name, items in grouped(scores, lambda item: str(item[0])).items():
            means[algorithm][name] = 100 * float(np.mean([accuracy for _, accuracy in items]))
    names = list(dict.fromkeys(name for own in means.values() for name in own))
    if not names:
        return
    hardest = set(sorted(names, key=lambda n: min(own.get(n, 100) for own in means.values()))[:MOST_GROUPS])
    shown = [name for name in names if name in hardest]
    axes, height = _axes("Accuracy by group", "test accuracy (%)", ""), 0.8 / len(means)
    for i, (algorithm, own_means) in enumerate(means.items()):
        widths = [own_means.get(name, np.nan) for name in shown]
        places = np.arange(len(shown)) - 0.4 + (i + 0.5) * height
        axes.barh(places, widths, height, color=colours[algorithm], label=f" {algorithm}")
    axes.set_yticks(range(len(shown)), shown)
    axes.invert_yaxis()
    hardest_of = f"The {len(shown)} hardest of {len(names)} groups"
    which = hardest_of if len(shown) < len(names) else "Each group or held-out domain"
    yield _finished(axes, f"{which}, as a mean over trials.")


def _sensitivity(runs: Sequence[Run], colours: Colours) -> Iterator[Plot]:
    scored = (run for run in runs if run.title in colours and len(run.args["test_envs"]) <= 1)
    tried = [run for run in scored if run.reads("rho") and not run.is_pruned]
    if not tried:
        return
    axes = _axes("Sensitivity to rho", "rho", f"best {_validation_metric(tried)}")
    values = sorted({run.hparams["rho"] for run in tried})
    for algorithm, own in grouped(tried, lambda run: run.title).items():
        best = [(values.index(r.hparams["rho"]), np.nanmax([-np.inf, *_validation_curve(r)])) for r in own]
        means = sorted((x, np.mean([y for _, y in same])) for x, same in grouped(best, itemgetter(0)).items())
        axes.plot(*zip(*best, strict=True), ".", color=colours[algorithm], alpha=0.35)
        axes.plot(*zip(*means, strict=True), "o-", color=colours[algorithm], label=f" {algorithm}")
    axes.set_xticks(range(len(values)), [f"{value:g}" for value in values])
    yield _finished(axes, "A dot per run, whatever its other settings, and their mean. Validation data only.")


def _weights(record: Record) -> list[float]:
    """Our runner records a list. Inside DomainBed our algorithms record q0, q1, ..."""
    hosted = (record[key] for key in takewhile(record.__contains__, (f"q{i}" for i in count())))
    return list(record.get("group_weights") or hosted)


def _group_weights(algorithm: str, pick: Pick) -> Iterator[Plot]:
    run = pick.run
    weights = np.array([_weights(record) for record in run.records])
    if weights.shape[1] < 2:
        return
    trained = [name for i, name in enumerate(run.environments) if i not in run.args["test_envs"]]
    names = run.records[0].get("group_names", trained)
    axes = _axes(f"Group weights of {algorithm}", "step", "weight")
    for group in sorted(np.argsort(-weights.max(0))[:MOST_GROUPS]):
        steps = [record["step"] for record in run.records]
        axes.plot(steps, weights[:, group], ".-", ms=3, label=f" {names[group]}")
    largest = f" The {MOST_GROUPS} largest of {len(names)}." if len(names) > MOST_GROUPS else ""
    yield _finished(axes, f"In {run.folder.path.name}.{largest}")
