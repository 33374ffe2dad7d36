"""The one shape that every data set takes for the training loop. It needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

VECTORS, NO_LABEL = "vectors", -1
Rows = NDArray[np.int64]
Inputs = Any  # A tensor, or a dict of tensors for text.


@dataclass(frozen=True)
class Task:
    """What a method must know about its data. Checkpoints store it, so all of it is plain data."""

    input_shape: tuple[int, ...]
    class_names: tuple[str, ...]
    group_names: tuple[str, ...]
    group_sizes: tuple[int, ...] | None
    groups_are_domains: bool = False
    """Whether each batch is one run of examples per training domain, as in DomainBed."""
    preprocessing: str | None = None
    """How inputs are read, which also tells their kind. None for images held in memory."""
    domain_of_group: tuple[int, ...] | None = None
    """Where groups are (class, attribute) pairs, each one's attribute: a domain must not reveal the class."""
    encoding: dict[str, Any] | None = None
    """For vectors, how a table's cells become one."""

    @property
    def domains(self) -> tuple[int, ...]:
        """Each group's domain. Without ``domain_of_group``, every group is its own."""
        return self.domain_of_group or tuple(range(len(self.group_names)))

    @property
    def is_regression(self) -> bool:
        """Without classes, the target is one number."""
        return not self.class_names

    @property
    def n_outputs(self) -> int:
        return len(self.class_names) or 1


class Source(Protocol):
    def load(self, rows: Rows) -> Inputs:
        """One batch of model inputs. Any randomness comes from torch's global generator.

        A source with none may say so by ``is_random = False``, which spares seeding it.
        """


@dataclass(frozen=True)
class TensorSource:
    inputs: Tensor
    is_random = False

    def load(self, rows: Rows) -> Tensor:
        return self.inputs[rows]


class Sources(NamedTuple):
    """All of a data set's inputs."""

    plain: Source
    augmented: Source
    shape: tuple[int, ...] = ()
    preprocessing: str | None = None
    encoding: dict[str, Any] | None = None

    @classmethod
    def in_memory(cls, source: TensorSource) -> Sources:
        return cls(
            source, source, tuple(source.inputs.shape[1:]), VECTORS if source.inputs.ndim == 2 else None
        )

    def splits(self, rows_of: Mapping[str, Rows], targets: Tensor, groups: Tensor) -> dict[str, Split]:
        """Those that have examples."""
        return {
            name: Split(self.augmented if name == "train" else self.plain, rows, targets[rows], groups[rows])
            for name, rows in rows_of.items()
            if len(rows)
        }


@dataclass(frozen=True)
class Split:
    """Some rows of a source, with a target and a group for each."""

    source: Source
    rows: Rows
    targets: Tensor
    groups: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def labelled(self) -> tuple[Split, Tensor]:
        """The examples that can be scored, and which they are. The others have the class -1."""
        known = (self.targets != NO_LABEL).view(len(self), -1)[:, 0] | self.targets.is_floating_point()
        return self.at(np.flatnonzero(known.numpy())), known

    def at(self, positions: Rows) -> Split:
        return Split(self.source, self.rows[positions], self.targets[positions], self.groups[positions])

    def accuracy(self, predictions: Tensor) -> dict[str, Any]:
        return {"acc": int((predictions == self.targets).sum()) / len(self)}


class Coded(NamedTuple):
    """A value for each example: its place among the names, or without names the value itself."""

    codes: Any
    names: Sequence[str] = ()


class Listing(NamedTuple):
    """What the data supplies, before anything is drawn for a trial. Its fingerprint is made of this."""

    source: Source
    rows: Rows
    facts: Sequence[Coded]
    """Labels, any splits that came with the data, and whatever else scoring reads."""
    groups: Coded


@dataclass(frozen=True)
class GroupedData:
    listing: Listing
    task: Task
    train: Split
    evaluation: Mapping[str, Split]
    score: Callable[[Split, Tensor], dict[str, Any]]
    """The metrics of a split, given the predictions for it."""
    selection_keys: tuple[str, ...]
    """The record keys whose mean selects the checkpoint. None is ever a test score."""
    epoch_size: int
    environments: tuple[str, ...] | None = None
    headline: tuple[str, ...] = ("acc", "worst_group_acc")
    """The metrics that a report's table shows, for fixed splits."""
    inputs_digest: str = ""
    """Of a table's input cells, as the first release's fingerprint has it."""
    split_csv: str | None = None
    """A split that we made, to be saved with the run."""
    every_group: Callable[[], tuple[Rows, list[str]]] | None = None
    """Each row's group and the groups' names, where some groups are unknown to training."""
    reading: Sequence[str] = ()
    """Sentences that say how a user's data was read."""
    warnings: Sequence[str] = ()
    set_aside: Split | None = None
    """Validation examples that an algorithm has taken to fit on. They are in no scored split."""

    @property
    def validation_names(self) -> list[str]:
        """The splits that selection reads."""
        return [key.removesuffix("_acc") for key in self.selection_keys] if self.environments else ["val"]


def in_batches(rows: Rows, most: int) -> list[Rows]:
    """As few as will do, of nearly equal sizes."""
    return np.array_split(rows, -(-len(rows) // most))
