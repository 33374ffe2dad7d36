"""What the rest of the package asks of a kind of input. Importing a kind loads no torch."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from asgdro_plugin.config.distributions import Space
from asgdro_plugin.data.copies import FileDigests, Keys, unless_natural
from asgdro_plugin.data.grouped import Source, Sources, Task
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.models.options import Backbone


class InputKind(Backbone):
    """Its fields are the hyperparameters that reading depends on."""

    name: ClassVar[str]
    column: ClassVar[str]
    """Its column in a user's table."""
    flag: ClassVar[str]
    """The flag that names another."""
    preprocessings: ClassVar[tuple[str | None, ...]]
    """The values of ``Task.preprocessing`` that stand for it."""
    table_defaults: ClassVar[Space]
    """The defaults for a user's own data, whatever the network."""
    table_min_steps: ClassVar[int]

    @classmethod
    def steered_defaults(cls, steering: Mapping[str, Any]) -> Space:
        """Those that depend on which network was asked for."""
        return {}

    @classmethod
    def is_in(cls, table: Table) -> bool:
        return table.title(cls.column) is not None

    def read(self, table: Table, schema: Schema) -> Any:
        """A table's inputs."""
        return table.texts(*schema.inputs).spelt_out()

    @abstractmethod
    def keys(self, inputs: Any, file_digests: FileDigests | None) -> Keys:
        """What tells each of the inputs that ``read`` gave from any that is no copy of it."""

    def keys_unless_natural(self, inputs: Any, file_digests: FileDigests | None) -> Keys:
        return unless_natural(self.keys(inputs, file_digests))

    @abstractmethod
    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        """For training on a user's table. A run that has begun keeps the encoding of ``stored``."""

    @abstractmethod
    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        """New examples, read as the task's evaluation read its own."""

    @abstractmethod
    def listed_in(self, path: Path) -> list[str]:
        """The examples at a path that is no table."""

    def first_missing(self, examples: Sequence[str]) -> int | None:
        return None

    @abstractmethod
    def warnings(self, summary: DataSummary) -> Iterator[str]:
        """Of inputs that would inflate scores, as one in two splits does."""

    def flaws(self, summary: DataSummary) -> Iterator[str]:
        """Warnings that only a slow look at every example finds."""
        yield from ()
