"""What wilds 2.0 needs to run on current libraries. The import hook applies each to its module.

Every repair acts only where the original would fail, so none changes a result that WILDS could
compute without it. Each changes a name inside a WILDS module, and leaves pandas itself alone.
"""

import sys
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor


def supply_group_means(module: ModuleType) -> None:
    """Replace the group means that need ``torch_scatter``, which WILDS does not declare."""
    if "torch_scatter" in sys.modules or find_spec("torch_scatter"):
        return
    original = module.avg_over_groups
    for name, other in list(sys.modules.items()):  # Some hold a reference of their own.
        if name.startswith("wilds.") and getattr(other, "avg_over_groups", None) is original:
            vars(other)["avg_over_groups"] = group_means


def group_means(v: Tensor, g: Tensor, n_groups: int) -> tuple[Tensor, Tensor]:
    """The differentiable mean of ``v`` in each group of ``g`` (0 if it is empty), and the counts."""
    values, groups = v.reshape(-1), g.reshape(-1)
    counts = torch.bincount(groups, minlength=n_groups).float()
    return values.new_zeros(n_groups).scatter_add(0, groups, values) / counts.clamp(min=1), counts


class _Pandas:
    """Stands in for ``pd`` inside one module of WILDS."""

    def __getattr__(self, name: str) -> Any:
        return getattr(pd, name)


class _PandasWithObjectSplits(_Pandas):
    def read_csv(self, *arguments: Any, **options: Any) -> Any:
        table = pd.read_csv(*arguments, **options)
        return table.astype({"split": object}) if "split" in table else table


def allow_numbers_in_splits(module: ModuleType) -> None:
    """Let civilcomments store integers in its text column ``split``, which pandas 3 types as ``str``."""
    if pd.Series(["train"]).dtype != object:
        vars(module)["pd"] = _PandasWithObjectSplits()


class _WritableValues:
    @property
    def values(self) -> Any:
        values = super().values  # type: ignore[misc]
        return values.copy() if isinstance(values, np.ndarray) and not values.flags.writeable else values


class _Series(_WritableValues, pd.Series):  # type: ignore[misc]
    _constructor = property(lambda self: _Series)


class _Table(_WritableValues, pd.DataFrame):  # type: ignore[misc]
    _constructor = property(lambda self: _Table)
    _constructor_sliced = property(lambda self: _Series)


class _PandasWithWritableValues(_Pandas):
    def read_csv(self, *arguments: Any, **options: Any) -> Any:
        return _Table(pd.read_csv(*arguments, **options))


def allow_writing_to_values(module: ModuleType) -> None:
    """Let rxrx1 and celebA write into ``.values``, which copy-on-write makes a read-only view."""
    if not pd.Series([0]).values.flags.writeable:
        vars(module)["pd"] = _PandasWithWritableValues()


class _PandasWithIsoTimes(_Pandas):
    def to_datetime(self, times: Any, **options: Any) -> Any:
        try:
            return pd.to_datetime(times, **options)
        except ValueError:
            return pd.to_datetime(times, **{**options, "format": "ISO8601"})


def allow_fractions_of_seconds(module: ModuleType) -> None:
    """Let fmow read its few times that have milliseconds. pandas 2 infers one format for all."""
    if int(pd.__version__.split(".")[0]) >= 2:
        vars(module)["pd"] = _PandasWithIsoTimes()


def supply_adamw() -> None:
    """Give transformers back its ``AdamW``, with the old defaults, since WILDS' trainer imports it."""
    import transformers
    from transformers import BertModel  # noqa: F401  The first model makes the package replace itself.

    def adamw(parameters: Any, lr: float = 1e-3, **options: Any) -> torch.optim.AdamW:
        return torch.optim.AdamW(parameters, lr, **{"eps": 1e-6, "weight_decay": 0.0, **options})

    for package in (transformers, sys.modules["transformers"]):
        if not hasattr(package, "AdamW"):
            vars(package)["AdamW"] = adamw


def allow_numpy_scores_in_checkpoints() -> None:
    """Let ``torch.load`` read a NumPy scalar, as which WILDS' trainer saves amazon's best score."""
    scalar: Any = np.float64(0).__reduce__()[0]
    torch.serialization.add_safe_globals([scalar, np.dtype, type(np.dtype("f8")), type(np.dtype("f4"))])
