"""A data set whose groups are inferred: each class, split by whether an example was found hard."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from asgdro_plugin.data.fixed_splits import WORST_CLASS, scores_by_group
from asgdro_plugin.data.grouped import GroupedData, Rows, Split

WORST_INFERRED = "worst_inferred_group_acc"


def lacks_groups(data: GroupedData, name: str) -> bool:
    """WILDS scores by its metadata, also the groups that training lacks."""
    return not data.every_group and bool((data.evaluation[name].labelled()[0].groups < 0).any())


def with_inferred_groups(data: GroupedData, is_hard: Mapping[str, Tensor]) -> GroupedData:
    """Splits that ``is_hard`` leaves out keep their true groups, which then only score."""
    splits = {"train": data.train, **data.evaluation}
    splits |= {name: _regrouped(splits[name], hard) for name, hard in is_hard.items()}
    train, classes = splits.pop("train"), data.task.class_names
    names = tuple(f"{name}, inferred {kind}" for name in classes for kind in ("easy", "hard"))
    sizes = tuple(train.groups.bincount(minlength=len(names)).tolist())
    task = replace(data.task, group_names=names, group_sizes=sizes, domain_of_group=(0, 1) * len(classes))
    if task.min_group_size > 1:
        task = replace(task, class_of_group=tuple(group // 2 for group in range(len(names))))
    regrouped = {row for name in is_hard.keys() - {"train"} for row in splits[name].rows.tolist()}

    def score(split: Split, predictions: Tensor) -> dict[str, Any]:
        if split.rows[0] not in regrouped:
            return data.score(split, predictions)
        found = scores_by_group(task, split, predictions)
        keys = {"acc": "acc", "worst_group_acc": WORST_INFERRED, "group_accs": "inferred_group_accs"}
        keys[WORST_CLASS] = WORST_CLASS
        return {new: found[old] for old, new in keys.items() if old in found}

    def every_group() -> tuple[Rows, list[str]]:
        """The true groups are numbered after the inferred."""
        true_ids, true_names = data.every_group() if data.every_group else data.listing.groups
        ids = true_ids + len(names)
        for split in (train, *(splits[name] for name in is_hard.keys() - {"train"})):
            ids[split.rows] = split.groups.numpy()
        return ids, [*names, *true_names]

    return replace(
        data,
        task=task,
        train=train,
        evaluation=splits,
        score=score,
        selection_metric=WORST_INFERRED if "val" in is_hard else data.selection_metric,
        headline=("acc", WORST_INFERRED, *data.headline[2:] * bool(task.schema))
        if "test" in is_hard
        else data.headline,
        every_group=every_group,
        task_of_tests=None if "test" in is_hard else data.task,
    )


def _regrouped(split: Split, is_hard: Tensor) -> Split:
    return replace(split, groups=(2 * split.targets + is_hard).clamp(min=-1))
