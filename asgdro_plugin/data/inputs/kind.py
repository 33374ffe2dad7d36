"""What the rest of the package asks of a kind of input. Importing a kind loads no torch."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from asgdro_plugin.data.census import Census
from asgdro_plugin.data.grouped import Source, Sources, Task
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.hparams import Space
from asgdro_plugin.hub import Backbone


class InputKind(Backbone):
    """Its fields are the hyperparameters that reading depends on."""

    column: ClassVar[str]
    """Its column in a user's table."""
    flag: ClassVar[str]
    """The flag that names another."""
    cells_may_be_empty: ClassVar[bool] = False
    preprocessings: ClassVar[tuple[str | None, ...]]
    """The values of ``Task.preprocessing`` that stand for it."""
    network: ClassVar[str]
    """``module:function`` that makes its classifier, from the input's shape, the outputs and the settings."""
    table_defaults: ClassVar[Space]
    """Version 1, on which stored sweeps rely."""
    table_min_steps: ClassVar[int]

    @classmethod
    def revised_defaults(cls, given: Mapping[str, Any]) -> Space:
        """For a user's own data, given what the user set."""
        return {}

    @classmethod
    def is_in(cls, table: Table) -> bool:
        return table.column(cls.column) is not None

    def positions(self, table: Table, named: Any, label: int, taken: Sequence[int]) -> list[int]:
        """The columns of the inputs. ``named`` is the flag's value, and ``taken`` have other roles."""
        return [table.required(named or self.column, f"Name the inputs' column with --{self.flag}.")]

    def joined(self, cells: Sequence[str]) -> str:
        return cells[0]

    @abstractmethod
    def table_sources(self, census: Census) -> Sources:
        """For training on a user's table."""

    def in_words(self, sources: Sources) -> list[str]:
        """What it made of a table's cells."""
        return []

    def read_new(
        self, table: Table, names: Sequence[str], task: Task
    ) -> tuple[list[Any], list[Any], list[int]]:
        """A table to predict on: its examples as written, as read, and their lines."""
        name = next((name for name in names if table.column(name) is not None), names[0])
        (position,) = self.positions(table, name, -1, ())
        written = {line: cells[position].strip() for line, cells in table.rows}
        return list(written.values()), self.from_cells(list(written.values()), table.path), list(written)

    @abstractmethod
    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        """New examples, read as the task's evaluation read its own."""

    @abstractmethod
    def listed_in(self, path: Path) -> list[str]:
        """The examples at a path that is no table."""

    def from_cells(self, cells: list[str], table: Path) -> list[str]:
        return cells

    def first_missing(self, examples: Sequence[str]) -> int | None:
        return None

    @abstractmethod
    def warnings(self, census: Census) -> Iterator[str]:
        """Of inputs that would inflate scores, as one in two splits does."""

    def flaws(self, census: Census) -> Iterator[str]:
        """Warnings that only a slow look at every example finds."""
        yield from ()
