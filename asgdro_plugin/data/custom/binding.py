"""A table, read by a ``Schema``. Training, scoring and predicting all read theirs here."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.copies import Keys, keys_of
from asgdro_plugin.data.custom.class_columns import LABEL, with_one_label_column
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import Coded, Codes
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.names import Spelling, whole_number, without_zeros
from asgdro_plugin.data.readers.numbers import read_numbers
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import NUMBER, Schema
from asgdro_plugin.errors import UserError, composed


def bind(table: Table, schema: Schema, kind: InputKind, *, literal_names: bool = False) -> "Bound":
    if len(schema.labels) > 1:
        return Bound(with_one_label_column(table, schema.labels), schema, kind, LABEL, literal_names)
    return Bound(table, schema, kind, next(iter(schema.labels), LABEL), literal_names)


@dataclass(frozen=True)
class Bound:
    """Each part is read when it is first asked for, so a table needs only the columns that are used."""

    table: Table
    schema: Schema
    kind: InputKind
    label_title: str
    literal_names: bool

    @cached_property
    def inputs(self) -> Any:
        """Files, texts or ``Features``. A ``Dataset``'s tensors stand as their digests."""
        return self.kind.read(self.table, self.schema)

    @cached_property
    def first_missing(self) -> int | None:
        return self.kind.first_missing(self.inputs)

    def check_files_exist(self) -> None:
        if (row := self.first_missing) is not None:
            raise UserError(
                f"{self.table.where(row)} names {self.inputs[row]}, which does not exist. "
                "Paths are relative to the table."
            )

    @cached_property
    def classes(self) -> Coded:
        """A name that means one of the schema's classes is spelt as that is."""
        return self._names(self.label_title, Spelling(self.schema.class_names))

    @cached_property
    def amounts(self) -> NDArray[np.float64]:
        """The labels as numbers, with NaN for none."""
        table, title = self.table, self.label_title
        features_have_comma = bool(self.schema.of_type(NUMBER)) and self.inputs.has_decimal_comma
        may_group = False if table.is_typed else self.schema.had_decimal_comma or features_have_comma or None
        numbers = read_numbers(
            {title: table.column(title)}, table.where, table.size, may_group_by_points=may_group
        )
        return numbers.values[:, 0]

    @cached_property
    def group_parts(self) -> list[Coded]:
        """One for each of the groups' columns."""
        names = self.schema.group_names
        known = [*names, *(part for name in names if " = " in name for part in re.split(", | = ", name))]
        return [self._names(title, Spelling(known)) for title in self.schema.groups]

    def group_name(self, values: tuple[str, ...]) -> str:
        titles = map(folded, self.schema.groups)
        return values[0] if len(values) == 1 else ", ".join(map(" = ".join, zip(titles, values, strict=True)))

    @cached_property
    def splits(self) -> Coded | None:
        if self.schema.split is None:
            return None
        return self.table.texts(self.schema.split).renamed(
            lambda cell: whole_number(_tidied(cell).casefold())
        )

    @cached_property
    def entities(self) -> Coded | None:
        return None if self.schema.entity is None else self._names(self.schema.entity, Spelling())

    @cached_property
    def entity_keys(self) -> Keys | None:
        """Like the keys of inputs, and stored with them."""
        if self.entities is None:
            return None
        written = (f"entity {without_zeros(name)}".encode(errors="replace") for name in self.entities.names)
        keys: Keys = keys_of(map(digest, written))[self.entities.codes]
        return keys

    def _names(self, title: str, spelling: Spelling) -> Coded:
        cells = self.table.texts(title).renamed(_tidied)
        return cells if self.literal_names else cells.renamed(spelling)


def _tidied(cell: str) -> str:
    return composed(cell.strip("\u200b\ufeff"))


def combinations_of(parts: list[Coded]) -> tuple[Codes, Codes]:
    """Each row's number among the distinct combinations of the parts, and the first row of each."""
    codes = np.zeros(len(parts[0].codes), np.int64)
    for part in parts:
        _, firsts, codes = np.unique(
            codes * len(part.names) + part.codes, return_index=True, return_inverse=True
        )
    order = firsts.argsort()
    return order.argsort()[codes], firsts[order]
