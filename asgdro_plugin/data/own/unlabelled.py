"""The inputs to predict on: an image, a folder of images, or a table."""

from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.own.manifest import check_exist
from asgdro_plugin.data.own.tables import is_table, read_table
from asgdro_plugin.errors import UserError


class Unlabelled(NamedTuple):
    shown: list[Any]
    """As the user wrote them."""
    examples: list[Any]
    lines: list[int]
    """Each one's line, for a table."""


def read_inputs(path: Path, kind: InputKind, columns: list[str], task: Task) -> Unlabelled:
    """A table's first column among ``columns`` is used."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an image, a folder of images, or a table.")
    if is_table(path):
        features = [*task.encoding["numbers"], *task.encoding["categories"]] if task.encoding else []
        table = read_table(path, [*columns, *features, "label", "group", "split"])
        found = Unlabelled(*kind.read_new(table, columns, task))
        check_exist(kind, found.examples, lambda row: table.where(found.lines[row]))
    else:
        listed = kind.listed_in(path)
        found = Unlabelled(listed, listed, [])
    if not found.examples:
        raise UserError(f"{path} holds nothing to predict on. Give an image, a folder of images, or a table.")
    return found
