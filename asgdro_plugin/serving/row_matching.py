"""Which row of a file of predictions belongs to which row of the labelled data."""

import logging
import os
from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.data.inputs.suspects import AN_ID, reason_in_title
from asgdro_plugin.data.names import canonical, without_zeros
from asgdro_plugin.data.readers.cells import texts_in
from asgdro_plugin.data.readers.numbers import is_number
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.errors import UserError, composed
from asgdro_plugin.files import csv_safe

log = logging.getLogger(__name__)
Cells = NDArray[Any]


def plain(cell: str) -> str:
    """The cell without the apostrophe that keeps a spreadsheet from running it."""
    return composed(cell[1:] if cell.startswith("'") and csv_safe(cell[1:]) == cell else cell)


def matching_rows(file: Table, data: Table, answers: Collection[str]) -> Rows:
    """For each row of ``data``, the file's. Every column that the two share, but ``answers``, must agree."""
    if file.size != data.size:
        raise UserError(
            f"{file.path} has {file.size:,} rows, and {data.path} has {data.size:,}. Give a prediction for "
            "each row."
        )
    shared = [title for title in file.titles if title and title not in answers and data.title(title)]
    by_ids = (_by_ids(_cells(file, title), _cells(data, title)) for title in shared)
    rows = next((each for each in by_ids if each is not None), None)
    is_by_order = rows is None
    if rows is None:
        rows = _in_order(file, data)
    for title in shared:
        theirs, ours = (_cells(table, title, digits=6) for table in (file, data))
        for row in np.flatnonzero(theirs[rows] != ours)[:1].tolist():
            raise UserError(
                f"{file.where(rows[row])} and {data.where(row)} differ in their {title}, so they may not be "
                "the same example. Put the rows in one order, or give both tables a column of ids."
            )
    if is_by_order:
        _refuse_ids_under_two_titles(file, data, rows)
        log.info("%s and %s share no ids, so their rows are matched by their order.", file.path, data.path)
    return rows


def _by_ids(theirs: Cells, ours: Cells) -> Rows | None:
    """None unless the two hold the same values, each once."""
    if len(np.unique(ours)) < len(ours) or not np.array_equal(np.sort(theirs), np.sort(ours)):
        return None
    return theirs.argsort()[ours.argsort().argsort()]


def _in_order(file: Table, data: Table) -> Rows:
    """That of the file's rows, or of their numbers, as ``predict`` writes them."""
    places = np.arange(data.size)
    if data.title("row") or not file.title("row"):
        return places
    for first in (1, 0):
        if (rows := _by_ids(_cells(file, "row"), (places + first).astype(str))) is not None:
            return rows
    raise UserError(f"The column row of {file.path} does not number its rows. Remove or rename it.")


def _refuse_ids_under_two_titles(file: Table, data: Table, rows: Rows) -> None:
    ids = ([title for title in table.titles if reason_in_title(title) == AN_ID] for table in (file, data))
    for theirs, ours in product(*ids):
        found = _by_ids(_cells(file, theirs), _cells(data, ours))
        if found is not None and not np.array_equal(found, rows):
            raise UserError(
                f"{theirs} in {file.path} has the values of {ours} in {data.path}, in another order. To "
                "match the rows by them, give both columns one title. Otherwise remove one."
            )


def _cells(table: Table, title: str, digits: int = 15) -> Cells:
    """A column in a form that is the same however it was saved, with fractions to so many digits."""

    def comparable(cell: str) -> str:
        cell = plain(cell)
        if folded(title) == "path":  # A table and a folder say where it lies in different ways.
            return os.path.normpath(cell) if table.place is None else os.path.relpath(cell)
        return f"{float(cell):.{digits}g}" if _is_fraction(cell) else without_zeros(canonical(cell))

    return np.array(texts_in(table.written(title)).renamed(comparable).spelt_out(), object)


def _is_fraction(cell: str) -> bool:
    return cell.count(".") == 1 and "," not in cell and is_number(cell) and not float(cell).is_integer()
