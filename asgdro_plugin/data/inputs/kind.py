"""What the rest of the package asks of a kind of input. Importing a kind loads no torch."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from asgdro_plugin.data.census import Census
from asgdro_plugin.data.grouped import Source, Sources, Task
from asgdro_plugin.hparams import Space
from asgdro_plugin.hub import Backbone


class InputKind(Backbone):
    """Its fields are the hyperparameters that reading depends on."""

    column: ClassVar[str]
    """Its column in a user's table."""
    preprocessings: ClassVar[tuple[str | None, ...]]
    """The values of ``Task.preprocessing`` that stand for it."""
    network: ClassVar[str]
    """``module:function`` that makes its classifier, from the input's shape, the outputs and the settings."""
    table_defaults: ClassVar[Space]
    table_min_steps: ClassVar[int]

    @abstractmethod
    def sources(self, examples: Sequence[Any]) -> Sources:
        """For training on a user's examples."""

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
    def repeats(self, census: Census) -> Iterator[str]:
        """A warning of examples that stand in two splits."""

    def flaws(self, census: Census) -> Iterator[str]:
        """Warnings that only a slow look at every example finds."""
        yield from ()
