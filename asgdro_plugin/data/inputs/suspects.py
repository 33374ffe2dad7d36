"""Features that give a score which new data would not: ids, and copies of the label."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from asgdro_plugin.data.inputs.features import Features, Matrix
from asgdro_plugin.data.names import canonical

LEAST_ROWS_TO_JUDGE = 20
LEAST_OFF_THE_MODE = 5
ROWS_PROBED = 200
LEAST_CHANCE_REPEATS = 8
_THINGS = (
    "account|case|client|customer|employee|item|member|order|patient|person|record|row|sample|subject|user"
)
_ID_TITLE = re.compile(rf"(?i:(^|[\W_]|{_THINGS})(id|uid|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
_INDEX_TITLE = re.compile(
    r"unnamed: \d+(\.\d+)?|__index_level_\d+__|index|idx|level_0|\.\.\.1|#|row_?n(ames?|umber)"
)
SAVED_INDEX, AN_ID = "It is a saved index.", "It looks like an id."


def reason_in_title(title: str) -> str | None:
    if _INDEX_TITLE.fullmatch(title.casefold()):
        return SAVED_INDEX
    return AN_ID if _ID_TITLE.search(title) else None


def ids_in(features: Features) -> Iterator[str]:
    """Categories that differ in nearly every row, and whole numbers that lie too close never to repeat."""
    probed = features.numbers[:ROWS_PROBED]
    wholes = np.flatnonzero(((probed % 1 == 0) | np.isnan(probed)).all(0)).tolist()
    if not (wholes or features.categories):
        return
    rows = np.unique(features.keys(), return_index=True)[1]  # The copy of a row repeats its id.
    if len(rows) < LEAST_ROWS_TO_JUDGE:
        return
    for title, cells in features.categories.items():
        if len(cells.names) >= 0.95 * len(rows):
            yield title
    for position in wholes:
        if _are_serial_numbers(features.numbers[rows, position].astype(float)):
            yield features.names[position]


def _are_serial_numbers(values: Matrix) -> bool:
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if (
        len(distinct) < max(LEAST_ROWS_TO_JUDGE, 0.9 * len(values))
        or (distinct % 1).any()
        or np.ptp(distinct) > 2**53
    ):
        return False
    places = np.ptp(distinct) / np.gcd.reduce(np.diff(distinct).astype(np.int64)) + 1
    by_chance = len(values) ** 2 / (2 * places)
    return bool(by_chance >= LEAST_CHANCE_REPEATS and len(values) - len(distinct) <= by_chance / 10)


def copies_of_label(features: Features, labels: Matrix) -> list[str]:
    """``labels`` are classes, with -1 for none, or else numbers, with NaN."""
    is_number = labels.dtype.kind == "f"
    rows = np.flatnonzero(~np.isnan(labels) if is_number else labels >= 0)
    if len(rows) < LEAST_ROWS_TO_JUDGE:
        return []
    functions = {}
    for title, column, is_gap, is_ordered in _columns(features, rows):
        follows = partial(_follows_number, is_ordered=is_ordered) if is_number else _follows_class
        if follows(column, labels[rows]):
            functions[title] = column, labels[rows]
        elif 0 < is_gap.sum() < len(rows) / 2 and follows(column[~is_gap], labels[rows][~is_gap]):
            functions[title] = column[~is_gap], labels[rows][~is_gap]
    if is_number:
        return list(functions)
    # Several may copy the classes together, as a column for each does.
    by_class = np.full((labels.max() + 1, len(functions)), -1)
    for position, (column, classes) in enumerate(functions.values()):
        by_class[classes, position] = _codes(column)
    present = by_class[np.unique(labels[rows])]
    return list(functions) if functions and len(np.unique(present, axis=0)) == len(present) else []


def _columns(features: Features, rows: Matrix) -> Iterator[tuple[str, Matrix, Matrix, bool]]:
    """Each one's title, values and gaps on those rows, and whether its values have an order."""
    for title, cells in features.categories.items():
        codes, names = cells.renamed(canonical)
        yield title, codes[rows], codes[rows] == (names.index("") if "" in names else -1), False
    for title, column in zip(features.names, features.number_columns(), strict=True):
        values = column if len(rows) == len(column) else column[rows]
        yield title, values, np.isnan(values), True


def _codes(values: Matrix) -> Any:
    return np.unique(values, return_inverse=True)[1]


def _count_pairs(first: Matrix, second: Matrix) -> int:
    return len(np.unique(_codes(first) * len(second) + _codes(second)))


def _probed_then_all(column: Matrix, labels: Matrix) -> list[tuple[Matrix, Matrix]]:
    """A few rows clear most columns."""
    step = max(1, len(labels) // ROWS_PROBED)
    return [(column[::step], labels[::step]), (column, labels)]


def _follows_class(column: Matrix, classes: Matrix) -> bool:
    """Whether each class has one value, and not all the same."""
    parts = _probed_then_all(column, classes)
    return all(_count_pairs(*part) == len(np.unique(part[1])) for part in parts) and _codes(column).any()


def _follows_number(column: Matrix, labels: Matrix, *, is_ordered: bool) -> bool:
    if not all(_is_function(*part, is_ordered) for part in _probed_then_all(column, labels)):
        return False
    # A value that only a row or two have may lie at the label's end by chance.
    return bool(len(labels) - np.bincount(_codes(column)).max() >= LEAST_OFF_THE_MODE)


def _is_function(column: Matrix, labels: Matrix, is_ordered: bool) -> bool:
    """Whether it is a function of the label: one that rises or falls with it, or that its repeats show."""
    distinct = len(np.unique(labels))
    if distinct <= len(labels) / 2 and _count_pairs(column, labels) == distinct:
        return True
    codes = _codes(column)
    if is_ordered:
        return any((np.diff(way[np.lexsort((way, labels))]) >= 0).all() for way in (codes, -codes))
    bands = np.count_nonzero(np.diff(codes[np.lexsort((codes, labels))])) + 1
    return bool(bands == codes.max() + 1 <= len(labels) / 2)
