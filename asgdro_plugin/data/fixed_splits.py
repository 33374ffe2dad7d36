"""Data sets with fixed ``train``, ``val`` and ``test`` splits, selected on the worst validation group."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from asgdro_plugin.data.grouped import GroupedData, Split, Task
from asgdro_plugin.data.metrics import group_accuracies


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
