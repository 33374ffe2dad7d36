"""The inputs to predict on: an image, a folder of images, or a table."""

from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.data.domain_layout import images_under
from asgdro_plugin.data.own.columns import required
from asgdro_plugin.data.own.manifest import check_exists, file_in
from asgdro_plugin.data.own.tables import SUFFIXES, Table, read_table
from asgdro_plugin.data.pictures import MORE_IMAGE_SUFFIXES
from asgdro_plugin.errors import UserError


class Unlabelled(NamedTuple):
    shown: list[str]
    """As the user wrote them."""
    examples: list[str]
    lines: list[int]
    """Each one's line, for a table."""


def read_inputs(path: Path, kind: str, columns: list[str]) -> Unlabelled:
    """``kind`` is ``path`` or ``text``. A table's first column among ``columns`` is used."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an image, a folder of images, or a table.")
    if path.is_file() and path.suffix.lower() in (*SUFFIXES, ".xlsx", ".xls", ".ods", ".json"):
        found = read_table(
            path, [*columns, "label", "group", "split"], lambda table: _column(table, kind, columns)
        )
    elif kind == "text":
        raise UserError(f"This run classifies text, and {path} is no table. Give one with a column of texts.")
    else:
        files = list(images_under(path, MORE_IMAGE_SUFFIXES)) if path.is_dir() else [str(path)]
        found = Unlabelled(files, files, [])
    if not found.examples:
        raise UserError(f"{path} holds nothing to predict on. Give an image, a folder of images, or a table.")
    return found


def _column(table: Table, kind: str, columns: list[str]) -> Unlabelled:
    name = next((name for name in columns if table.column(name) is not None), columns[0])
    position = required(table, name, f"Name the column with --{kind}_column.")
    found, folder = Unlabelled([], [], []), str(table.path.parent)
    for line, cells in table.rows:
        found.lines.append(line)
        found.shown.append(cell := cells[position].strip())
        found.examples.append(cell if kind == "text" else file_in(cell, folder))
        if kind == "path":
            check_exists(found.examples[-1], table.path, line)
    return found
