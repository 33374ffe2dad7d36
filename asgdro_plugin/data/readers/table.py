"""``Table``: typed columns under their titles, and where each row came from."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.grouped import Coded
from asgdro_plugin.data.readers.cells import NOT_SCALAR, Column, is_numeric, texts_in
from asgdro_plugin.errors import UserError, closest, composed
from asgdro_plugin.grouping import grouped

LINES_SEARCHED_FOR_HEADER = 50


class TableLimits(Settings):
    max_rows: PositiveInt = hparam(20_000_000, "The limit on a table's rows", affects_results=False)
    max_table_gigabytes: PositiveFloat = hparam(
        1, "The limit on a compressed table or a workbook, unpacked", affects_results=False
    )

    def check_rows(self, path: Path, count: int) -> None:
        if count > self.max_rows:
            raise UserError(
                f"{path} has more than {self.max_rows:,} rows. Raise the hyperparameter max_rows."
            )


def folded(name: str) -> str:
    return composed(name.strip()).casefold()


class Body(NamedTuple):
    columns: Sequence[Column]
    lines: NDArray[np.int64]
    """Each row's number in its source."""
    as_written: Callable[[], Sequence[Column]] | None = None
    """All columns as text, for a text file some of whose columns were read as numbers at once."""

    @classmethod
    def of(cls, columns: Sequence[Column], first_line: int = 1) -> "Body":
        return cls(columns, first_line + np.arange(len(columns[0]) if columns else 0))


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    read_body: Callable[[], Body]
    """Called when the rows are first needed, so that a mistake in the header shows at once."""
    reading: str = "a table"
    """What it was taken for."""
    line_word: str = "Row"
    place: Callable[[int], str] | None = None
    """Where a line comes from, if that is not one file."""
    is_typed: bool = True
    """Whether its numbers were stored as numbers, so that a point can only mark decimals."""
    has_classes: bool = False
    """Whether its layout makes its labels classes, as folders do."""
    is_grouped_by_class: bool = False
    """For those that have no room for a group."""
    index: Collection[str] = ()
    """The titles of the columns that the file declares to be its index."""
    held: Any = None
    """The inputs of a torch ``Dataset``, where they do not fit in cells."""

    @cached_property
    def body(self) -> Body:
        return self.read_body()

    @property
    def size(self) -> int:
        return len(self.body.lines)

    def where(self, row: int) -> str:
        return self.where_is_line(int(self.body.lines[row]))

    def where_is_line(self, line: int) -> str:
        return self.place(line) if self.place else f"{self.line_word} {line} of {self.path}"

    @cached_property
    def titles(self) -> list[str]:
        return [title.strip() for title in self.header]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        return grouped(range(len(self.header)), lambda i: folded(self.header[i]))

    def position(self, name: str) -> int | None:
        """Whatever the letter case. An exact spelling settles a tie, and equal twins are one."""
        matches = self._positions.get(folded(name), [])
        if not matches:
            return None
        first, *twins = [i for i in matches if self.titles[i] == name] or matches
        if any(not self.body.columns[first].equals(self.body.columns[i]) for i in twins):
            raise UserError(f"{self.path} has {len(matches)} columns named {name!r}. Rename all but one.")
        return first

    def title(self, name: str) -> str | None:
        """As the table spells it."""
        position = self.position(name)
        return None if position is None else self.titles[position]

    def required(self, name: str, remedy: str) -> str:
        title = self.title(name)
        if title is None:
            guess = closest(name, self.titles)
            hint = f" Did you mean {guess!r}?" if guess else ""
            raise UserError(f"{self.path} has no column {name!r}, only: {self.listed}.{hint} {remedy}")
        return title

    def column(self, name: str) -> Column:
        return self.body.columns[self._required_position(name)]

    def _required_position(self, name: str) -> int:
        position = self.position(self.required(name, "The run was trained on it. Add it."))
        assert position is not None
        return position

    def written_at(self, position: int) -> Column:
        """A column as its file has it, which in a text file is text."""
        columns, _, as_written = self.body
        return as_written()[position] if as_written and is_numeric(columns[position]) else columns[position]

    def written(self, name: str) -> Column:
        return self.written_at(self._required_position(name))

    def texts(self, name: str) -> Coded:
        cells = texts_in(self.written(name))
        if (row := cells.first_with(NOT_SCALAR)) is not None:
            raise UserError(f"{self.where(row)} has a list or object as its {name}. Give one value.")
        return cells

    def empty_cell(self, row: int, title: str) -> UserError:
        return UserError(f"{self.where(row)} has no {title}. Fill or drop the row.")

    @property
    def listed(self) -> str:
        return ", ".join(title[:40] for title in self.titles[:30] if title) or "none"
