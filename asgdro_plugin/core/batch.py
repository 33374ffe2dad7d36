"""A user's batch and loss function: checked, and evaluated whole or in slices."""

from bisect import bisect_right
from collections import UserDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin.core.tensors import at_least_float32

LossFunction = Callable[..., Tensor]
Rows = list[int] | None  # None stands for the whole batch.


class BatchError(ValueError):
    """The batch, its group ids or the loss function's result is not what the step takes."""


class GroupedBatch:
    """A batch with each example's group id, and the function that gives its losses."""

    def __init__(self, losses: LossFunction, parts: tuple[Any, ...], groups: Any, num_groups: int) -> None:
        if not callable(losses):
            raise TypeError(
                "The first argument of step must be a function that returns one loss per example, "
                "not a computed loss: the step evaluates it twice."
            )
        self._losses = losses
        self._parts = parts
        self._num_groups = num_groups
        self._given_ids = _as_ids(groups)
        self.size = len(self._given_ids)
        for part in parts:
            _map_columns(part, self._check_length)
        # Ids on a GPU are judged at the pass's one synchronisation. Until then they must be safe to use.
        self.ids = self._given_ids.clamp(0, num_groups - 1)
        self.ids_are_valid = (self.ids == self._given_ids).all()
        if self.ids.is_cpu and not self.ids_are_valid:
            raise self.id_error()

    def id_error(self) -> BatchError:
        wrong = self._given_ids[self.ids != self._given_ids].unique()[:5].tolist() or "an id on another rank"
        return BatchError(
            f"groups holds {wrong}, but with num_groups={self._num_groups} the ids must be in the range "
            f"0 to {self._num_groups - 1}. Number the groups from 0, or raise num_groups."
        )

    def rows(self, group: int | None, fraction: float = 1) -> Rows:
        """The rows of one group or of all, thinned to a share of each group."""
        if group is not None:
            return _evenly_spaced(self.rows_by_group.get(group, []), fraction)
        if fraction == 1:
            return None
        return sorted(row for rows in self.rows_by_group.values() for row in _evenly_spaced(rows, fraction))

    def slices(self, rows: Rows, limit: int | None) -> list[Rows]:
        """The rows in nearly equal slices of at most ``limit``."""
        if rows is None and self.size and (limit is None or self.size <= limit):
            return [None]
        rows = list(range(self.size)) if rows is None else rows
        count = -(-len(rows) // (limit or max(len(rows), 1)))
        return [rows[i * len(rows) // count : (i + 1) * len(rows) // count] for i in range(count)]

    @cached_property
    def rows_by_group(self) -> dict[int, list[int]]:
        rows = defaultdict(list)
        for row, group in enumerate(self.ids.tolist()):
            rows[group].append(row)
        return dict(rows)

    def losses(self, rows: Rows) -> Tensor:
        """The user's losses for these rows, in float32 or wider."""
        parts: Sequence[Any] = self._parts
        if rows is not None:
            parts = [_map_columns(part, lambda column: _take(column, rows)) for part in parts]
        expected = self.size if rows is None else len(rows)
        values = self._losses(*parts)
        if not isinstance(values, Tensor) or values.shape != (expected,):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise BatchError(
                f"losses must return one loss per example, a tensor of shape ({expected},), but returned "
                f'{found}. Use reduction="none", average over any other axes, and compute the losses '
                "from the function's arguments, which may be a slice of the batch."
            )
        if not values.requires_grad:
            raise BatchError(
                "The losses have no gradient. Compute them from the model's output, "
                "without detach(), item() or no_grad()."
            )
        return values.to(at_least_float32(values.dtype))

    def _check_length(self, column: Any) -> Any:
        if len(column) != self.size:
            raise BatchError(
                f"groups has {self.size} ids, but a part of the batch has {len(column)} examples. "
                "Every part needs one entry per example on its first axis."
            )
        return column


class JoinedBatch(GroupedBatch):
    """Accumulated batches, end to end. No slice spans two, since their shapes may differ."""

    def __init__(self, batches: Sequence[GroupedBatch]) -> None:
        ids = torch.cat([batch._given_ids for batch in batches])
        super().__init__(batches[0]._losses, (), ids, batches[0]._num_groups)
        self._batches = batches
        self._starts = [0, *accumulate(batch.size for batch in batches)]

    def slices(self, rows: Rows, limit: int | None) -> list[Rows]:
        by_batch = groupby(range(self.size) if rows is None else rows, self._batch_of)
        return [part for _, of_batch in by_batch for part in GroupedBatch.slices(self, list(of_batch), limit)]

    def losses(self, rows: Rows) -> Tensor:
        assert rows is not None
        number = self._batch_of(rows[0])
        batch, start = self._batches[number], self._starts[number]
        return batch.losses(None if len(rows) == batch.size else [row - start for row in rows])

    def _batch_of(self, row: int) -> int:
        return bisect_right(self._starts, row) - 1


def _evenly_spaced(rows: list[int], fraction: float) -> list[int]:
    """That share of the rows, and at least one, at even intervals.

    A draw would need random state to resume, and the first rows may all be of one class.
    """
    count = min(len(rows), max(1, int(fraction * len(rows) + 0.5)))
    return [rows[(2 * i + 1) * len(rows) // (2 * count)] for i in range(count)]


def _as_ids(groups: Any) -> Tensor:
    try:
        ids = torch.as_tensor(groups)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"groups must be a tensor of integer ids, one per example ({error}).") from error
    if ids.ndim != 1 or (ids.is_floating_point() and len(ids)):
        raise BatchError(
            f"groups must hold one integer id per example, but has shape {tuple(ids.shape)} and dtype "
            f"{ids.dtype}. Pass a one-dimensional integer tensor."
        )
    return ids.long()


def _take(column: Any, rows: list[int]) -> Any:
    if isinstance(column, Sequence):
        return [column[row] for row in rows]
    if rows[-1] - rows[0] == len(rows) - 1:
        return column[rows[0] : rows[-1] + 1]
    return column[rows]


def _map_columns(part: Any, function: Callable[[Any], Any]) -> Any:
    """Apply ``function`` to each tensor, array or list of texts, keeping the containers around them."""
    if isinstance(part, Mapping):
        mapped = {key: _map_columns(value, function) for key, value in part.items()}
        return type(part)(mapped) if isinstance(part, UserDict) else mapped  # A tokeniser's output is one.
    if isinstance(part, list | tuple):
        if part and all(isinstance(item, str | int | float) for item in part):
            return function(part)
        items = [_map_columns(item, function) for item in part]
        return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
    return function(part) if getattr(part, "ndim", 0) else part
