"""The inputs to predict on: an image, a folder of images, or a table."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.data.custom.binding import bind
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.suspects import AN_ID, reason_in_title
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.readers import arrays
from asgdro_plugin.data.readers.cells import NOT_SCALAR, texts_in
from asgdro_plugin.data.readers.table import Table, TableLimits, folded
from asgdro_plugin.data.readers.tables import is_table, read_table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)
USUAL_TITLES = ("label", "group", "split")


class Unlabelled(NamedTuple):
    shown: Sequence[Any]
    """As the user wrote them."""
    examples: Any
    lines: Sequence[int] = ()
    """Each one's line, for a table."""
    kept: Mapping[str, Sequence[str]] = {}
    """A table's columns of labels, groups and ids, by title."""


def with_inputs_of(table: Table, schema: Schema, kind: InputKind, named: str | None = None) -> Schema:
    """A new table may have its files or texts under the run's title, the usual one, or one that is named."""
    if isinstance(kind, Vectors) or table.held:
        return schema
    names = [named] if named else [*schema.inputs, kind.column]
    name = next(filter(table.title, names), names[0])
    title = table.required(name, f"Name the inputs' column with --{kind.flag}.")
    return replace(schema, inputs={title: kind.column})


def examples_in(table: Table, schema: Schema, kind: InputKind) -> Any:
    """As the kind's ``for_prediction`` takes them."""
    bound = bind(table, replace(schema, labels=()), kind)
    bound.check_files_exist()
    return bound.inputs


def read_inputs(
    path: Path, schema: Schema, kind: InputKind, named: str | None, limits: TableLimits
) -> Unlabelled:
    if not path.exists():
        raise UserError(f"There is nothing at {path}. Give an image, a folder of images, or a table.")
    if is_table(path):
        table = read_table(path, [named or kind.column, *schema.titles, *USUAL_TITLES], limits)
        found = _of_table(table, with_inputs_of(table, schema, kind, named), kind)
    else:
        listed = kind.listed_in(path)
        found = Unlabelled(listed, listed)
    if not len(found.examples):
        raise UserError(f"{path} holds nothing to predict on. Give an image, a folder of images, or a table.")
    return found


def _of_table(table: Table, schema: Schema, kind: InputKind) -> Unlabelled:
    examples = examples_in(table, schema, kind)
    numbered = range(1, len(examples) + 1)
    if arrays.is_archive(table.path):
        try:
            return Unlabelled(numbered, examples, kept=_kept(table, schema))
        except UserError as error:  # Its features are whole.
            log.warning("No label or group is kept beside the answers. %s", error)
            return Unlabelled(numbered, examples)
    lines = table.body.lines.tolist()
    if not isinstance(kind, Vectors):
        return Unlabelled(table.texts(*schema.inputs).spelt_out(), examples, lines, _kept(table, schema))
    if lines and lines[-1] - lines[0] >= len(lines):
        log.warning("Empty rows get no prediction. The column line says where each row is.")
    return Unlabelled(numbered, examples, lines, _kept(table, schema))


def _kept(table: Table, schema: Schema) -> dict[str, list[str]]:
    titles = list(map(folded, table.titles))
    ids = [title for title in table.titles if reason_in_title(title) == AN_ID]
    wanted = map(folded, [*schema.labels, "label", *schema.groups, "group", *ids])
    positions = [titles.index(name) for name in wanted if name in titles]
    return {
        table.titles[i]: texts_in(table.written_at(i))
        .renamed(lambda t: t.replace(NOT_SCALAR, ""))
        .spelt_out()
        for i in positions
    }
