"""Labels that are written as a column of zeros and ones for each class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from asgdro_plugin.data.names import canonical
from asgdro_plugin.data.readers.cells import column_of
from asgdro_plugin.data.readers.table import Body, Table, folded
from asgdro_plugin.errors import UserError

LABEL = "label"
_IS_SET = {"1": True, "True": True, "0": False, "False": False, "": False}


def with_one_label_column(table: Table, titles: Sequence[str]) -> Table:
    """The table with a column ``label`` in place of those titles, and of any column that had this name."""
    replaced = {*map(folded, titles), LABEL}
    kept = [position for position, title in enumerate(table.titles) if folded(title) not in replaced]

    def read_body() -> Body:
        columns = [table.written_at(position) for position in kept]
        labels = column_of([*titles, ""]).take(_classes(table, titles))
        return Body([*columns, labels], table.body.lines)

    header = [*(table.header[position] for position in kept), LABEL]
    return replace(table, header=header, read_body=read_body, has_classes=True)


def _classes(table: Table, titles: Sequence[str]) -> np.ndarray:
    """Each row's place among the titles, or their number for a row with no 1."""
    classes = np.full(table.size, len(titles))
    for number, title in enumerate(titles):
        cells = table.texts(title).renamed(canonical)
        if odd := next((name for name in cells.names if name not in _IS_SET), None):
            raise UserError(
                f"{table.where(cells.first_with(odd) or 0)} has {odd[:40]!r} as its {title}, which is a "
                "class's column. Write 0 or 1, or correct --label_columns."
            )
        is_set = np.array([_IS_SET[name] for name in cells.names], bool)[cells.codes]
        for row in np.flatnonzero(is_set & (classes < len(titles)))[:1].tolist():
            raise UserError(
                f"{table.where(row)} has several labels, {titles[classes[row]]} and {title}. An example "
                "has one class. Keep one, or train a model for each with --label_column."
            )
        classes[is_set] = number
    return classes
