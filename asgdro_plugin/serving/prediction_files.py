"""Any model's answers, from a table like the one that ``asgdro predict`` writes."""

import os
from collections.abc import Collection, Sequence

import numpy as np

from asgdro_plugin.data.custom.describing import target_of
from asgdro_plugin.data.custom.roles import PLACEHOLDERS
from asgdro_plugin.data.grouped import Coded, Rows
from asgdro_plugin.data.names import Spelling, canonical, in_order, without_zeros
from asgdro_plugin.data.readers.cells import texts_in
from asgdro_plugin.data.readers.numbers import holds_numbers, is_number, read_numbers
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import CLASS, NUMBER
from asgdro_plugin.errors import UserError, composed, some_of
from asgdro_plugin.files import csv_safe
from asgdro_plugin.serving.answers import Answers
from asgdro_plugin.serving.quality import Shares

PREDICTION, SCORE, CALIBRATED = "prediction", "p_", "calibrated_"
ROUNDING = 0.02
"""How far from 1 a row's probabilities may add up."""


def read_answers(file: Table, data: Table, label: str, named: str | None, target: str | None) -> Answers:
    """In the order of the rows of ``data``, whose column ``label`` tells what is predicted."""
    title = file.required(named or PREDICTION, "Name the predictions' column with --prediction_column.")
    cells = file.texts(title).renamed(_plain)
    if (row := cells.first_with("")) is not None:
        raise file.empty_cell(row, title)
    labels = {name for name in data.texts(label).renamed(_plain).names if name.casefold() not in PLACEHOLDERS}
    has_fractions = holds_numbers(file.column(title)) and any("." in name for name in cells.names)
    if (target or (NUMBER if has_fractions and len(labels) > 2 else target_of(data, label))) == CLASS:
        answers = _of_classes(file, cells, {canonical(name) for name in labels})
    else:
        answers = Answers((), _numbers(file, [title])[:, 0])
    own = {title, *(each for each in file.titles if each.startswith((SCORE, CALIBRATED)))}
    return answers.at(_matching_rows(file, data, own))


def _plain(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return composed(cell[1:] if cell.startswith("'") and csv_safe(cell[1:]) == cell else cell)


def _of_classes(file: Table, cells: Coded, labels: Collection[str]) -> Answers:
    spelling = Spelling(labels)
    cells = cells.renamed(spelling)
    folded_labels = {name.casefold() for name in labels}
    strange = [name for name in cells.names if name not in labels]
    unlike = [
        name for name in strange if name.casefold() in folded_labels or (is_number(name) and "." in name)
    ]
    if unlike or len(strange) == len(cells.names):
        raise UserError(
            f"{file.path} predicts {some_of(map(repr, unlike or strange))}, but the labels are "
            f"{some_of(map(repr, in_order(labels)))}. Spell the classes alike, and put any probabilities in "
            f"columns named {SCORE}<class>."
        )
    titles = {
        prefix: {spelling(_plain(t).removeprefix(prefix)): t for t in file.titles if t.startswith(prefix)}
        for prefix in (SCORE, CALIBRATED)
    }
    # A column such as p_value is no class's. One that a whole set of scores has may be the model's alone.
    known = {*labels, *cells.names}
    names = in_order(known.union(*(own for own in titles.values() if known <= own.keys())))
    predictions = np.array(list(map(names.index, cells.names)))[cells.codes]
    return Answers(names, predictions, *(_shares(file, own, names) for own in titles.values()))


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
        raise UserError(f"{file.where(row)} has no probabilities that add up to 1. Convert its scores.")
    return shares


def _numbers(file: Table, titles: Sequence[str]) -> Shares:
    columns = {title: file.written(title) for title in titles}
    values = read_numbers(columns, file.where, file.size, may_group_by_points=False).values
    for row, position in np.argwhere(np.isnan(values))[:1].tolist():
        raise file.empty_cell(row, titles[position])
    return values


def _matching_rows(file: Table, data: Table, own: Collection[str]) -> Rows:
    """For each row of ``data``, the file's. Every column that the two share must then agree."""
    if file.size != data.size:
        raise UserError(
            f"{file.path} has {file.size:,} rows, and {data.path} has {data.size:,}. Give a prediction for "
            "each row."
        )
    shared = [title for title in file.titles if title and title not in own and data.title(title)]
    pairs = {title: (_comparable(file, title), _comparable(data, title)) for title in shared}
    if "row" not in map(folded, data.titles) and file.title("row"):  # As `predict` numbers them
        pairs["row"] = _comparable(file, "row"), np.arange(1, data.size + 1).astype(str)
    rows = np.arange(data.size)
    for theirs, ours in pairs.values():
        if len(np.unique(ours)) == len(ours) and np.array_equal(np.sort(theirs), np.sort(ours)):
            rows = theirs.argsort()[ours.argsort().argsort()]
            break
    for title, (theirs, ours) in pairs.items():
        for row in np.flatnonzero(theirs[rows] != ours)[:1].tolist():
            raise UserError(
                f"{file.where(rows[row])} and {data.where(row)} differ in their {title}, so they may not be "
                "the same example. Put the rows in one order, or give both tables a column of ids."
            )
    return rows


def _comparable(table: Table, title: str) -> np.ndarray:
    def plain(cell: str) -> str:
        cell = _plain(cell)
        if folded(title) == "path":  # A table and a folder say where it lies in different ways.
            return os.path.normpath(cell) if table.place is None else os.path.relpath(cell)
        return f"{float(cell):.6g}" if "." in cell and _is_float(cell) else without_zeros(canonical(cell))

    return np.array(texts_in(table.written(title)).renamed(plain).spelt_out(), object)


def _is_float(cell: str) -> bool:
    return is_number(cell) and "," not in cell and cell.count(".") == 1 and not float(cell).is_integer()
