"""An evaluation's scores, laid out as tables of text."""

from collections.abc import Iterator, Sequence

from asgdro_plugin.data.metrics import metric_named
from asgdro_plugin.intervals import Interval
from asgdro_plugin.reports.tables import Table
from asgdro_plugin.serving.scores import ALL, Evaluation, RegressionEvaluation, Scores

ROWS_SHOWN, CLASSES_BESIDE_EACH_OTHER = 50, 4
ACCURACY = ["Examples", "Accuracy (%)", "95% interval"]
error = metric_named("rmse").shown


def tables_of(scores: Scores, against: str | None) -> list[Table]:
    """``against`` is the name of the other model."""
    if isinstance(scores, Evaluation):
        tables = [_accuracies(scores), *_small_groups(scores), *_qualities(scores)]
    else:
        tables = [_errors(scores)]
    return [*tables, *_comparison(scores, against), *_found_groups(scores)]


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def span(interval: Interval) -> str:
    return " to ".join(map(percent, interval))


def headline_of(scores: Scores) -> str:
    if isinstance(scores, RegressionEvaluation):
        worst, overall = error(scores.worst_group_rmse), error(scores.rmse)
        return f"Root mean squared error {worst} in the worst group, {overall} in all examples"
    worst = f"{scores.worst_group_acc:.1%} (95% interval {span(scores.worst_group_interval)})"
    of_class = f", worst class {percent(scores.worst_class_acc)}% ({scores.worst_class})" * bool(
        scores.class_accs
    )
    return f"Worst-group accuracy {worst}, average accuracy {scores.acc:.1%}{of_class}"


def _table(title: str, header: list[str], rows: Sequence[list[str]], *last: list[str]) -> Table:
    """``rows`` come worst first."""
    cut = f". The worst {ROWS_SHOWN} of {len(rows):,} (--format json has all)" * (len(rows) > ROWS_SHOWN)
    return Table(title + cut, header, [*rows[:ROWS_SHOWN], *last])


def _marked(group: str, scores: Scores) -> str:
    return f"{group} (not in training)" if group in scores.new_groups else group


def _accuracies(scores: Evaluation) -> Table:
    rows = [
        [_marked(name, scores), f"{scores.counts[name]:,}", percent(accuracy), span(scores.intervals[name])]
        for name, accuracy in sorted(scores.group_accs.items(), key=lambda item: item[1])
    ]
    every = [ALL, f"{sum(scores.counts.values()):,}", percent(scores.acc), span(scores.acc_interval)]
    return _table(headline_of(scores), ["Group", *ACCURACY], rows, every)


def _small_groups(scores: Evaluation) -> Iterator[Table]:
    worst_first = sorted(scores.small_groups.items(), key=lambda item: item[1][0] / item[1][1])
    if rows := [[_marked(name, scores), str(count), str(hits)] for name, (hits, count) in worst_first]:
        yield _table(
            "Groups of under 10 examples, which are pooled above", ["Group", "Examples", "Right"], rows
        )


def _qualities(scores: Evaluation) -> Iterator[Table]:
    (_, every), *by_group = scores.by_group.items()
    worst_first = [*sorted(by_group, key=lambda item: item[1].acc), (ALL, every)]
    classes = list(every.recall)
    are_few = len(classes) <= CLASSES_BESIDE_EACH_OTHER
    header = ["Group", "Examples", "Accuracy"]
    header += [f"{measure} of {name}" for name in classes for measure in ("Recall", "Precision") if are_few]
    has_scores = scores.judged.answers.risks is not None
    rows = []
    for name, own in worst_first:
        figures = [own.acc, *(part[c] for c in classes for part in (own.recall, own.precision) if are_few)]
        figures += [own.auc, own.calibration_error] * has_scores
        rows.append([name, f"{own.count:,}", *map(percent, figures)])
    is_calibrated = scores.judged.answers.calibrated is not None
    basis = (
        f". Calibration is of the {'calibrated probabilities' if is_calibrated else 'scores'}" * has_scores
    )
    header += ["AUC", "Calibration error"] * has_scores
    yield _table(f"Each group with its classes together (%){basis}", header, rows[:-1], rows[-1])
    if not are_few:
        cells = [(own.recall[c], name, c, own) for name, own in worst_first for c in classes]
        known = sorted((cell for cell in cells if cell[0] is not None), key=lambda cell: cell[0] or 0)
        rows = [[name, c, percent(recall), percent(own.precision[c])] for recall, name, c, own in known]
        yield _table("Each class in each group (%)", ["Group", "Class", "Recall", "Precision"], rows)


def _errors(scores: RegressionEvaluation) -> Table:
    rows = [
        [_marked(name, scores), f"{scores.counts[name]:,}", error(rmse), error(scores.group_maes[name])]
        for name, rmse in sorted(scores.group_rmses.items(), key=lambda item: -item[1])
    ]
    every = [ALL, f"{sum(scores.counts.values()):,}", error(scores.rmse), error(scores.mae)]
    return _table(
        headline_of(scores), ["Group", "Examples", "Root mean squared", "Mean absolute"], rows, every
    )


def _comparison(scores: Scores, against: str | None) -> Iterator[Table]:
    if scores.against is None:
        return
    header, rows = ["", "This model", "The other"], []
    if isinstance(scores, Evaluation):
        header += ["Difference", "95% interval"]
        for title, name in [("Worst group", "worst_group_acc"), (ALL, "acc")]:
            lead, ends = scores.differences[name]
            both = (percent(getattr(each, name)) for each in (scores, scores.against))
            rows.append(
                [title, *both, f"{100 * lead:+.1f}", " to ".join(f"{100 * end:+.1f}" for end in ends)]
            )
    else:
        for title, name in [("Worst group", "worst_group_rmse"), (ALL, "rmse")]:
            rows.append([title, *(error(getattr(each, name)) for each in (scores, scores.against))])
    what = "Accuracy (%)" if isinstance(scores, Evaluation) else "Root mean squared error"
    yield Table(f"{what} against {against}, on the same examples", header, rows)


def _found_groups(scores: Scores) -> Iterator[Table]:
    if scores.found_groups is None:
        return
    rows = [
        [each.condition, f"{each.count:,}"]
        + ([percent(each.score), span(each.interval)] if each.interval else [error(each.score)])
        for each in scores.found_groups
    ]
    header = [
        "Condition",
        *(ACCURACY if isinstance(scores, Evaluation) else ["Examples", "Root mean squared"]),
    ]
    title = "Groups found in one half of the rows, and scored on the other" + ": none" * (not rows)
    yield Table(title, header, rows)
