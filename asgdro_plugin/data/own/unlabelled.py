"""The inputs to predict on: an image, a folder of images, or a table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.own import arrays
from asgdro_plugin.data.own.manifest import check_exist
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, folded, is_table, read_table
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)


class Unlabelled(NamedTuple):
    shown: list[Any]
    """As the user wrote them."""
    examples: list[Any]
    lines: list[int]
    """Each one's line, for a table."""
    kept: Mapping[str, Sequence[str]] = {}
    """A table's columns of labels and groups, by title."""


def usual_names(trained: Mapping[str, Any], part: str) -> list[str]:
    """The column that had this part in a run, and then the usual one."""
    return [trained.get(f"{part}_column") or part, part]


def role_names(trained: Mapping[str, Any]) -> list[str]:
    return [*usual_names(trained, "label"), *(trained.get("groupby") or ()), *usual_names(trained, "group")]


def feature_names(task: Task) -> list[str]:
    return [name for kind in ("numbers", "categories") for name in (task.encoding or {}).get(kind, ())]


def read_inputs(
    path: Path, kind: InputKind, columns: list[str], task: Task, keep: Sequence[str] = ()
) -> Unlabelled:
    """A table's first column among ``columns`` is used."""
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an image, a folder of images, or a table.")
    if is_table(path):
        table = read_table(path, [*columns, *feature_names(task), *keep, "label", "group", "split"])
        rows = _rows_of(table)
        found = inputs_in(replace(table, rows=iter(rows)), kind, columns, task)
        titles = list(map(folded, table.header))
        kept = [titles.index(name) for name in map(folded, keep) if rows and name in titles]
        found = found._replace(
            kept={
                table.header[i].strip(): [row[i].replace(NOT_SCALAR, "").strip() for _, row in rows]
                for i in kept
            }
        )
    else:
        listed = kind.listed_in(path)
        found = Unlabelled(listed, listed, [])
    if not found.examples:
        raise UserError(f"{path} holds nothing to predict on. Give an image, a folder of images, or a table.")
    return found


def _rows_of(table: Table) -> list[tuple[int, Sequence[str]]]:
    try:
        return list(table.rows)
    except UserError as error:
        if not arrays.is_archive(table.path):
            raise
        log.warning("No label or group is kept beside the answers. %s", error)  # Its features may be whole.
        return []


def inputs_in(table: Table, kind: InputKind, columns: list[str], task: Task) -> Unlabelled:
    found = Unlabelled(*kind.read_new(table, columns, task))
    check_exist(kind, found.examples, lambda row: table.where(found.lines[row]))
    return found
