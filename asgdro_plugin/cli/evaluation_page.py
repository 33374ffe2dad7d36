"""An evaluation as one page, with plots."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from asgdro_plugin.cli.evaluation_tables import headline_of, tables_of
from asgdro_plugin.reports.html.drawing import Plot, drawing, finished, new_axes, rendered
from asgdro_plugin.serving.quality import reliability
from asgdro_plugin.serving.scores import Evaluation, RegressionEvaluation, Scores

MOST_BARS, MOST_CURVES, MOST_POINTS, LEAST_FOR_A_CURVE = 15, 6, 2000, 50
LINE = 30


def page_of(scores: Scores, model: str, data: str, against: str | None) -> str:
    with drawing():
        if isinstance(scores, Evaluation):
            plots = [_accuracies(scores), *_reliability(scores), *_roc_curves(scores)]
        else:
            plots = [_errors(scores), _predictions(scores)]
    first, *tables = tables_of(scores, against)
    headline = headline_of(scores)
    tables.insert(0, type(first)("By group" + first.title.removeprefix(headline), first.header, first.rows))
    facts = {"model": model, "data": data, "size": sum(scores.counts.values()), "left_out": scores.left_out}
    return rendered("evaluation.html", headline=headline, tables=tables, plots=plots, **facts)


def _short(name: str) -> str:
    """At most two lines. The end stays, since it holds a group's class."""
    name = name if len(name) <= 2 * LINE else f"{name[: LINE - 1]}…{name[-LINE:]}"
    lines = textwrap.wrap(name, LINE)
    return "\n".join(lines if len(lines) <= 2 else [name[:LINE], name[LINE:]])


def _worst(values: Mapping[str, float], *, is_highest: bool = False) -> list[str]:
    return sorted(values, key=values.__getitem__, reverse=is_highest)[:MOST_BARS]


def _accuracies(scores: Evaluation) -> Plot:
    names = _worst(scores.group_accs)
    axes, places = new_axes("The worst groups", "accuracy (%)", "", len(names)), range(len(names))
    axes.axvspan(
        *np.multiply(100, scores.worst_group_interval), color="C1", alpha=0.15, lw=0, label="the lowest"
    )
    axes.axvline(100 * scores.acc, color="0.5", lw=1, ls="--", label="average")
    axes.hlines(places, *np.multiply(100, [scores.intervals[name] for name in names]).T, color="C0", lw=2)
    axes.plot([100 * scores.group_accs[name] for name in names], places, "o", color="C0", label="this model")
    if scores.against:
        theirs = [100 * scores.against.group_accs[name] for name in names]
        axes.plot(theirs, places, "x", color="black", label="the other")
    axes.set_yticks(places, list(map(_short, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return finished(
        axes, "Lines are each group's 95% interval. The band is one for the lowest true accuracy."
    )


def _largest_groups(scores: Evaluation) -> list[tuple[str, Any]]:
    """All examples come first."""
    by_size = sorted(scores.rows_by_attribute.items(), key=lambda item: -len(item[1]))
    large = [
        (name, rows) for name, rows in by_size[1:] if LEAST_FOR_A_CURVE <= len(rows) < len(by_size[0][1])
    ]
    return [by_size[0], *large[: MOST_CURVES - 1]]


def _reliability(scores: Evaluation) -> Iterator[Plot]:
    answers, labels = scores.judged.answers, scores.judged.labels
    if (risks := answers.risks) is None:
        return
    of_what = answers.class_names[1] if len(answers.class_names) == 2 else "the likeliest class"
    axes = new_axes("Calibration", f"stated chance of {_short(of_what)} (%)", "how often it came true (%)")
    for name, rows in _largest_groups(scores):
        stated, observed, _ = reliability(risks[rows], labels[rows])
        axes.plot(100 * stated, 100 * observed, "o-", ms=3, label=f" {_short(name)}")
    axes.axline((100 * stated[0],) * 2, slope=1, color="0.6", lw=1)
    kind = "scores" if answers.calibrated is None else "calibrated probabilities"
    yield finished(axes, f"The {kind}, in tenths of each of the largest groups. True ones lie on the line.")


def _roc_curves(scores: Evaluation) -> Iterator[Plot]:
    from sklearn.metrics import roc_curve

    answers, labels = scores.judged.answers, scores.judged.labels
    if answers.scores is None or len(answers.class_names) != 2 or len(np.unique(labels == 1)) < 2:
        return
    axes = new_axes(f"Finding {_short(answers.class_names[1])}", "false alarms (%)", "recall (%)")
    for name, rows in _largest_groups(scores):
        is_wanted, is_flagged = labels[rows] == 1, answers.predictions[rows] == 1
        if 0 < is_wanted.sum() < len(rows):
            alarms, recalls, _ = roc_curve(is_wanted, answers.scores[rows, 1])
            (line,) = axes.plot(100 * alarms, 100 * recalls, lw=1.2, label=f" {_short(name)}")
            axes.plot(
                100 * is_flagged[~is_wanted].mean(),
                100 * is_flagged[is_wanted].mean(),
                "o",
                c=line.get_color(),
            )
    yield finished(axes, "What each threshold on the score would give. Dots are the model's own decisions.")


def _errors(scores: RegressionEvaluation) -> Plot:
    names = _worst(scores.group_rmses, is_highest=True)
    axes, places = new_axes("The worst groups", "root mean squared error", "", len(names)), range(len(names))
    axes.barh(places, [scores.group_rmses[name] for name in names], label="this model")
    if scores.against:
        axes.plot([scores.against.group_rmses[name] for name in names], places, "kx", label="the other")
    axes.axvline(scores.rmse, color="0.3", lw=1, ls="--", label="all examples")
    axes.set_yticks(places, list(map(_short, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return finished(axes, "Errors are in the label's unit.")


def _predictions(scores: RegressionEvaluation) -> Plot:
    answers, labels = scores.judged.answers, scores.judged.labels
    rows = np.random.default_rng(0).permutation(len(labels))[:MOST_POINTS]
    axes = new_axes("Predictions", "label", "prediction")
    axes.plot(labels[rows], answers.predictions[rows], ".", ms=2, alpha=0.5, label="an example")
    axes.axline((labels[0],) * 2, slope=1, color="0.4", lw=1, label="exact")
    return finished(axes, f"Up to {MOST_POINTS:,} examples, drawn at random.")
