"""The one shape that every data set takes for the training loop. It needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.target import Classes, Number, Target

if TYPE_CHECKING:
    from torch import Tensor

VECTORS, NO_LABEL = "vectors", -1
Rows = NDArray[np.int64]
Codes = NDArray[np.int64]
"""For each example, its place among some names."""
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
    """What was learnt from the training rows to turn inputs into tensors."""
    schema: dict[str, Any] | None = None
    """For a user's own data, the rest of its ``Schema``."""
    label_scaling: tuple[float, float] = (0.0, 1.0)
    """For a label that is a number, the mean and scale that the targets were standardised by."""
    min_group_size: int = 1
    """Groups with fewer training examples train together."""
    class_of_group: tuple[int, ...] | None = None
    """Set where each group is of one class, and small ones are pooled by that."""

    @property
    def target(self) -> Target:
        return Number(*self.label_scaling) if self.is_regression else Classes()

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

    def splits(
        self, rows_of: Mapping[str, Rows], targets: Tensor, groups: Tensor, further: Role
    ) -> dict[str, Split]:
        """Those that have examples. ``further`` is the role of any beside train, val and test."""
        roles = {"train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
        splits = {}
        for name, rows in rows_of.items():
            role = roles.get(name, further)
            source = self.augmented if role is Role.TRAIN else self.plain
            if len(rows):
                splits[name] = Split(source, rows, targets[rows], groups[rows], role)
        return splits


class Role(Enum):
    """What a split is for."""

    TRAIN = auto()
    VALIDATION = auto()
    """Its scores select the model."""
    TEST = auto()
    """Its scores are reported."""
    ORACLE = auto()
    """The validation part of a held-out domain, which only the oracle's rule reads."""
    OTHER = auto()
    """It is scored, and nothing is chosen by it."""


@dataclass(frozen=True)
class Split:
    """Some rows of a source, with a target and a group for each, and the part that they play in a run."""

    source: Source
    rows: Rows
    targets: Tensor
    groups: Tensor
    role: Role = Role.OTHER
    environment: int | None = None
    """The domain that all its examples are from, in a data set of domains."""
    weights: NDArray[np.float64] | None = None
    """How many examples each stands for."""

    def __len__(self) -> int:
        return len(self.rows)

    def labelled(self) -> tuple[Split, Tensor]:
        """The examples that can be scored, and which they are. The others have the class -1, or NaN."""
        first = self.targets.view(len(self), -1)[:, 0]
        known = ~first.isnan() if first.is_floating_point() else first != NO_LABEL
        return self.at(np.flatnonzero(known.numpy())), known

    def at(self, positions: Rows) -> Split:
        return replace(
            self,
            rows=self.rows[positions],
            targets=self.targets[positions],
            groups=self.groups[positions],
            weights=None if self.weights is None else self.weights[positions],
        )

    def accuracy(self, predictions: Tensor) -> dict[str, Any]:
        return {"acc": int((predictions == self.targets).sum()) / len(self)}


class Coded(NamedTuple):
    """A value for each example: its place among the names, or without names the value itself."""

    codes: Any
    names: Sequence[str] = ()

    def renamed(self, rename: Callable[[str], str]) -> Coded:
        """Names that become equal share a code."""
        number_of: dict[str, int] = {}
        numbers = [number_of.setdefault(rename(name), len(number_of)) for name in self.names]
        return Coded(np.array(numbers, np.int64)[self.codes], list(number_of))

    def spelt_out(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]

    def first_with(self, name: str) -> int | None:
        """The first example that has the name."""
        return int(np.argmax(self.codes == self.names.index(name))) if name in self.names else None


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
    """The splits that are scored, by the names that they have in a record."""
    score: Callable[[Split, Tensor], dict[str, Any]]
    """The metrics of a split, given the predictions for it."""
    selection_metric: str
    """The metric whose mean over the validation splits selects the checkpoint."""
    epoch_size: int
    environments: tuple[str, ...] | None = None
    headline: tuple[str, ...] = ("acc", "worst_group_acc")
    """The metrics that a report's table shows, for fixed splits."""
    split_csv: str | None = None
    """A split that we made, to be saved with the run."""
    every_group: Callable[[], tuple[Rows, list[str]]] | None = None
    """Each row's group and the groups' names, where some groups are unknown to training."""
    reading: Sequence[str] = ()
    """Sentences that say how a user's data was read."""
    warnings: Sequence[str] = ()
    set_aside: Split | None = None
    """Validation examples that an algorithm has taken to fit on. They are in no scored split."""
    input_keys: NDArray[np.uint64] | None = None
    """For a user's own data, what tells each row's input from any other."""
    entity_keys: NDArray[np.uint64] | None = None
    task_of_tests: Task | None = None
    """Where training's groups are inferred and the test splits keep true ones, the task that names those."""

    def with_role(self, *roles: Role) -> dict[str, Split]:
        """Those of the evaluation splits that have one of the roles."""
        return {name: split for name, split in self.evaluation.items() if split.role in roles}


def split_name(environment: int, part: str) -> str:
    """DomainBed's name for a part of a domain, such as ``env2_out``."""
    return f"env{environment}_{part}"


def in_batches(rows: Rows, most: int) -> list[Rows]:
    """As few as will do, of nearly equal sizes."""
    return np.array_split(rows, -(-len(rows) // most))
