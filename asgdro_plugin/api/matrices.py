"""scikit-learn's arrays, dense or sparse, as the data of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from asgdro_plugin.data.copies import first_copies
from asgdro_plugin.data.grouped import Codes, Rows, Source, TensorSource
from asgdro_plugin.data.inputs.features import Features
from asgdro_plugin.data.readers.arrays import names_of
from asgdro_plugin.data.small_groups import LEAST_TO_SCORE
from asgdro_plugin.data.splitting import Strata, split_by_unit
from asgdro_plugin.errors import UserError

LEAST_TO_VALIDATE = 30


@dataclass(frozen=True)
class Standardised:
    """A sparse matrix is spelt out only a batch at a time."""

    matrix: Any
    scaler: Any
    is_random = False

    def exactly(self, rows: Rows | slice) -> Tensor:
        part = self.matrix[rows]
        values = part.toarray() if sparse.issparse(part) else part
        return torch.from_numpy((values - self.scaler.mean_) / self.scaler.scale_)

    def load(self, rows: Rows) -> Tensor:
        return self.exactly(rows).float()

    def for_training(self) -> Source:
        return self if sparse.issparse(self.matrix) else TensorSource(self.exactly(slice(None)).float())


def in_standard_order(matrix: Any, targets: NDArray[Any]) -> Rows:
    """So that a fit does not depend on the rows' order, and a weight of 2 is the same as a repeat."""
    projection = matrix @ np.random.default_rng(0).random(matrix.shape[1]).astype(matrix.dtype)
    return np.lexsort((projection, targets))


def held_out(matrix: Any, labels: Codes, groups: Codes, share: float, seed: int) -> NDArray[np.bool_]:
    """The rows that validate, which are none where they would be too few. Copies stay together."""
    if share * len(labels) < LEAST_TO_VALIDATE:
        return np.zeros(len(labels), bool)
    units = np.arange(len(labels))
    if not sparse.issparse(matrix):
        units = first_copies(Features(names_of(matrix.shape[1]), matrix).keys_unless_natural())
    strata = np.where(np.bincount(groups)[groups] < LEAST_TO_SCORE, groups.max() + 1, groups)
    is_held_out: NDArray[np.bool_] = split_by_unit(Strata(strata, labels, units), 1, seed, share) == 1
    return is_held_out


def as_table(groups: Any, size: int) -> Any:
    """A DataFrame with a column for each thing that makes the groups."""
    table = pandas.DataFrame(groups if isinstance(groups, list | pandas.DataFrame) else np.asarray(groups))
    if len(table) != size:
        raise UserError(f"groups has {len(table):,} rows, but y has {size:,}. Give each row its group.")
    if (gaps := table.isna().to_numpy().any(1)).any():
        raise UserError(f"Row {gaps.argmax()} has no group. Fill it in, or drop the row.")
    return table.set_axis(range(table.shape[1]), axis=1).reset_index(drop=True)


def numbered(table: Any) -> tuple[Codes, list[Any]]:
    """Each row's group, and what each number stands for."""
    ids, names = pandas.MultiIndex.from_frame(table).factorize(sort=True)
    return ids.astype(np.int64), [name[0] if len(name) == 1 else name for name in names]
