"""Data sets with fixed ``train``, ``val`` and ``test`` splits, selected on the worst validation group."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.data.grouped import GroupedData, Rows, Source, Split, Task
from asgdro_plugin.data.metrics import group_accuracies


def splits_by_name(
    names: Sequence[str], split_of: Rows, targets: Tensor, groups: Tensor, plain: Source, augmented: Source
) -> dict[str, Split]:
    """The splits that have examples. ``split_of`` holds each row's position in ``names``."""
    rows_of = {name: np.flatnonzero(split_of == number) for number, name in enumerate(names)}
    return {
        name: Split(augmented if name == "train" else plain, rows, targets[rows], groups[rows])
        for name, rows in rows_of.items()
        if len(rows)
    }


def with_fixed_splits(
    splits: Mapping[str, Split],
    input_shape: Sequence[int],
    class_names: Sequence[str],
    group_names: Sequence[str],
    domain_of_group: Sequence[int],
    preprocessing: str | None = None,
) -> GroupedData:
    train = splits["train"]
    sizes = torch.bincount(train.groups, minlength=len(group_names)).tolist()
    task = Task(
        tuple(input_shape),
        tuple(class_names),
        tuple(group_names),
        tuple(sizes),
        preprocessing=preprocessing,
        domain_of_group=tuple(domain_of_group),
    )
    evaluation = {name: split for name, split in splits.items() if name != "train"}
    return GroupedData(
        task, train, evaluation, partial(group_accuracies, task), ("val_worst_group_acc",), len(train)
    )
