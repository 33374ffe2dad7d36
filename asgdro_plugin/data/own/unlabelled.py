"""The inputs to predict on: an image, a folder of images, or a table."""

from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.own.columns import required
from asgdro_plugin.data.own.manifest import check_exist
from asgdro_plugin.data.own.tables import SUFFIXES, Table, read_table
from asgdro_plugin.errors import UserError


class Unlabelled(NamedTuple):
    shown: list[str]
    """As the user wrote them."""
    examples: list[str]
    lines: list[int]
    """Each one's line, for a table."""


def read_inputs(path: Path, kind: InputKind, columns: list[str]) -> Unlabelled:
    """A table's first column among ``columns`` is used."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an image, a folder of images, or a table.")
    if path.is_file() and path.suffix.lower() in (*SUFFIXES, ".xlsx", ".xls", ".ods", ".json"):
        found = _column(read_table(path, [*columns, "label", "group", "split"]), kind, columns)
    else:
        listed = kind.listed_in(path)
        found = Unlabelled(listed, listed, [])
    if not found.examples:
        raise UserError(f"{path} holds nothing to predict on. Give an image, a folder of images, or a table.")
    return found


def _column(table: Table, kind: InputKind, columns: list[str]) -> Unlabelled:
    name = next((name for name in columns if table.column(name) is not None), columns[0])
    position = required(table, name, f"Name the column with --{kind.column}_column.")
    by_line = {line: cells[position].strip() for line, cells in table.rows}
    shown = list(by_line.values())
    found = Unlabelled(shown, kind.from_cells(shown, table.path), list(by_line))
    check_exist(kind, found.examples, table.path, found.lines)
    return found
