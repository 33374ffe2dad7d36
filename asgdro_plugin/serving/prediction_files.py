"""Any model's answers, from a table like the one that ``asgdro predict`` writes."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from asgdro_plugin.data.custom.describing import target_of
from asgdro_plugin.data.custom.roles import PLACEHOLDERS
from asgdro_plugin.data.grouped import Coded
from asgdro_plugin.data.names import Spelling, canonical, in_order
from asgdro_plugin.data.readers.numbers import holds_numbers, is_number, read_numbers
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import CLASS, NUMBER, Schema
from asgdro_plugin.errors import UserError, some_of
from asgdro_plugin.serving.answers import Answers
from asgdro_plugin.serving.flags import Scoring
from asgdro_plugin.serving.quality import Shares
from asgdro_plugin.serving.row_matching import matching_rows, plain

log = logging.getLogger(__name__)
PREDICTION, SCORE, CALIBRATED = "prediction", "p_", "calibrated_"
ROUNDING = 0.02
"""How far from 1 a row's probabilities may add up."""


def read_answers(file: Table, data: Table, label: str, settings: Scoring, like: Schema | None) -> Answers:
    """In the order of the rows of ``data``, whose column ``label`` tells what is predicted.

    ``like`` is the schema of a run that the file is compared with.
    """
    named = settings.prediction_column or PREDICTION
    title = file.required(named, "Name the predictions' column with --prediction_column.")
    if not file.size:
        raise UserError(f"{file.path} has no rows. Give a prediction for each row of {data.path}.")
    cells = file.texts(title).renamed(plain)
    if (row := cells.first_with("")) is not None:
        raise file.empty_cell(row, title)
    labels = {canonical(name) for name in data.texts(label).renamed(plain).names if name}
    has_fractions = holds_numbers(file.column(title)) and any("." in name for name in cells.names)
    is_measured = has_fractions and len(labels - _placeholders(labels)) > 2
    target = like.target if like else settings.target or (NUMBER if is_measured else target_of(data, label))
    if target == CLASS:
        answers = _of_classes(file, cells, labels, like, settings.allow_unknown_classes)
    else:
        answers = Answers((), _numbers(file, [title])[:, 0])
    return answers.at(matching_rows(file, data, {title, *filter(holds_scores, file.titles)}))


def holds_scores(title: str) -> bool:
    return folded(title).startswith((SCORE, CALIBRATED))


def _placeholders(labels: Collection[str]) -> set[str]:
    return {name for name in labels if name.casefold() in PLACEHOLDERS}


def _of_classes(
    file: Table, cells: Coded, labels: set[str], like: Schema | None, allows_unknown: bool
) -> Answers:
    spelling = Spelling(labels)
    cells = cells.renamed(spelling)
    titles = [_titles_by_class(file, prefix, labels) for prefix in (SCORE, CALIBRATED)]
    # A column such as p_value is no class's. One that a whole set of scores needs is the model's.
    needed = {*cells.names, *labels - _placeholders(labels)}
    whole_sets = [own for own in titles if needed <= own.keys() and _add_up(file, [*own.values()])]
    stated = set(map(spelling, like.class_names if like else ())).union(*whole_sets)
    scored = {name for own in titles for name in own}
    doubtful = _placeholders(labels) - stated - scored - set(cells.names)
    if like:
        labels = labels - doubtful
    elif doubtful and len(labels - doubtful) > 1 and not allows_unknown:
        raise UserError(
            f"{file.path} never predicts the label {min(doubtful)!r}, which may be a class or stand for "
            "none. Empty those labels' cells, or count them as mistakes with --allow_unknown_classes."
        )
    _check_names(file, cells.names, labels, stated, allows_unknown)
    names = in_order({*labels, *cells.names}.union(*whole_sets))
    predictions = np.array(list(map(names.index, cells.names)))[cells.codes]
    scores, calibrated = (_shares(file, own, names) for own in titles)
    return Answers(names, predictions, calibrated if scores is None else scores, calibrated)


def _titles_by_class(file: Table, prefix: str, labels: Collection[str]) -> dict[str, str]:
    """The columns with that prefix. As in any title, letter case counts only to settle a tie."""
    spelling, by_folded = Spelling(labels), {folded(name): name for name in labels}
    titles = {spelling(plain(t)[len(prefix) :]): t for t in file.titles if folded(t).startswith(prefix)}
    return {name if name in labels else by_folded.get(folded(name), name): t for name, t in titles.items()}


def _add_up(file: Table, titles: Sequence[str]) -> bool:
    return bool((abs(_numbers(file, titles).sum(1) - 1) <= ROUNDING).all())


def _check_names(
    file: Table, predicted: Sequence[str], labels: set[str], stated: set[str], allows_unknown: bool
) -> None:
    """Refuse predictions that seem to name the classes in another way. ``stated`` are surely the model's."""
    strange = [name for name in predicted if name not in labels]
    folded_labels = {name.casefold() for name in labels}
    unlike = [
        name for name in strange if name.casefold() in folded_labels or (is_number(name) and "." in name)
    ]
    unexplained = [name for name in strange if name not in stated]
    seem_recoded = unexplained and labels - set(predicted) and not allows_unknown
    if unlike or seem_recoded or len(strange) == len(predicted):
        raise UserError(
            f"{file.path} predicts {some_of(map(repr, unlike or strange))}, but the labels are "
            f"{some_of(map(repr, in_order(labels)))}. Spell the classes alike, and put any probabilities in "
            f"columns named {SCORE}<class>. If the model has other classes, give --allow_unknown_classes."
        )
    if unexplained:
        log.warning(
            "No example has the label %s, so those predictions are mistakes.", some_of(map(repr, unexplained))
        )


def _shares(file: Table, title_of: dict[str, str], names: Sequence[str]) -> Shares | None:
    """Of two classes, one's column is enough."""
    given = [name for name in names if name in title_of]
    if not given:
        return None
    if len(given) < len(names) - (len(names) == 2):
        lacking = some_of(name for name in names if name not in title_of)
        raise UserError(f"{file.path} has {title_of[given[0]]}, but no such column for {lacking}. Add them.")
    shares = _numbers(file, [title_of[name] for name in given])
    if len(given) < len(names):
        shares = np.insert(shares, 1 - names.index(given[0]), 1 - shares[:, 0], axis=1)
    for row in np.flatnonzero((shares.min(1) < 0) | (abs(shares.sum(1) - 1) > ROUNDING))[:1].tolist():
        columns = some_of(title_of[name] for name in given)
        raise UserError(
            f"{file.where(row)} has no probabilities that add up to 1 in {columns}. Convert them."
        )
    return shares


def _numbers(file: Table, titles: Sequence[str]) -> Shares:
    for title in titles:
        if not holds_numbers(file.column(title)):
            raise UserError(
                f"The column {title} of {file.path} holds more than numbers. Correct or remove it."
            )
    columns = {title: file.written(title) for title in titles}
    values = read_numbers(columns, file.where, file.size, may_group_by_points=False).values
    for row, position in np.argwhere(np.isnan(values))[:1].tolist():
        raise file.empty_cell(row, titles[position])
    return values
