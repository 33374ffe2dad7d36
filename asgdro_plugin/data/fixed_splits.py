"""Data sets with fixed ``train``, ``val`` and ``test`` splits, selected on the worst validation group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Role, Sources, Split, Task, TensorSource
from asgdro_plugin.data.small_groups import headline_groups
from asgdro_plugin.data.target import GroupsScored
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

SPLITS = ("train", "val", "test")
WORST_CLASS = "worst_class_acc"


def with_fixed_splits(
    inputs: Any,
    labels: Any,
    groups: Any,
    splits: Any,
    class_names: Sequence[str],
    group_names: Sequence[str],
    domain_of_group: Sequence[int] | None = None,
    split_names: Sequence[str] = SPLITS,
) -> GroupedData:
    """``inputs`` is an array of images or vectors, or ``Sources``. The next three index the names."""
    import torch

    sources = inputs
    if not isinstance(inputs, Sources):
        sources = Sources.in_memory(TensorSource(torch.as_tensor(inputs).float()))
    size = len(labels if inputs is sources else inputs)
    coded = zip(("labels", "groups", "splits"), (labels, groups, splits), strict=True)
    for (what, codes), names in zip(coded, (class_names, group_names, split_names), strict=True):
        if np.shape(codes) != (size,) or not np.isin(codes, range(len(names))).all():
            raise UserError(f"{what} must hold {size} numbers from 0 to {len(names) - 1}, one an example.")
        if len(set(names)) < len(names):
            raise UserError(f"Two of the data set's {what} have one name. Give each its own.")
    if domain_of_group is not None and len(domain_of_group) != len(group_names):
        raise UserError(f"domain_of_group must hold {len(group_names)} numbers, one a group.")
    if inputs is not sources and sources.shape[2:] in ((1,), (3,)) and sources.shape[0] > 3:
        raise UserError(f"The images have shape {sources.shape}. Put the channels first.")
    titles = tuple(map(str, class_names)), tuple(map(str, group_names))
    domains = None if domain_of_group is None else tuple(map(int, domain_of_group))
    task = Task(sources.shape, *titles, None, False, sources.preprocessing, domains, sources.encoding)
    given = Coded(np.asarray(splits).astype(int), split_names)
    return assembled(task, sources, torch.as_tensor(labels).long(), torch.as_tensor(groups).long(), given)


def assembled(task: Task, sources: Sources, targets: Tensor, groups: Tensor, splits: Coded) -> GroupedData:
    """The data of a task, whose groups' sizes are counted here."""
    rows_of = {name: np.flatnonzero(splits.codes == number) for number, name in enumerate(splits.names)}
    evaluation = sources.splits(rows_of, targets, groups, further=Role.TEST)
    if not evaluation.keys() >= {"train", "val"}:
        raise UserError("The data set needs examples in both train and val. Correct its splits.")
    train = evaluation.pop("train")
    sizes = tuple(train.groups[train.groups >= 0].bincount(minlength=len(task.group_names)).tolist())
    task = replace(task, group_sizes=sizes, domain_of_group=task.domain_of_group or (0,) * len(sizes))
    facts = [Coded(targets.numpy(), task.class_names), splits]
    listing = Listing(sources.plain, np.arange(len(targets)), facts, Coded(groups.numpy(), task.group_names))
    return GroupedData(
        listing,
        task,
        train,
        evaluation,
        score=partial(scores_by_group, task),
        selection_metric=task.target.selection_metric,
        epoch_size=len(train),
        headline=(
            *task.target.headline,
            *[WORST_CLASS] * (task.min_group_size > 1 and not task.is_regression),
        ),
    )


def without_test(task: Task, train: Split, validation: Split | None) -> GroupedData:
    """Data that only a fit reads. With nothing to select on, that keeps its last weights."""
    listing = Listing(train.source, train.rows, [Coded(train.targets.numpy())], Coded(train.groups.numpy()))
    evaluation, score = {"val": validation} if validation else {}, partial(scores_by_group, task)
    return GroupedData(listing, task, train, evaluation, score, task.target.selection_metric, len(train))


def scores_by_group(task: Task, split: Split, predictions: Tensor) -> dict[str, Any]:
    """Those of the task's target, overall and over the groups that the split has."""
    split, known = split.labelled()
    if not len(split):
        return {}
    predictions, sizes = predictions[known], task.group_sizes or ()
    scores = task.target.scores(
        predictions, split.targets, GroupsScored(split.groups, task.group_names, sizes)
    )
    if task.is_regression or task.schema is None:
        return scores
    hits = predictions == split.targets
    scores[WORST_CLASS] = GroupsScored(split.targets, task.class_names, ()).means(hits)[0].min().item()
    codes, names = headline_groups(task, split.groups.numpy())
    if codes.max() < len(task.group_names):
        return scores
    pooled = GroupsScored(split.groups.new_tensor(codes), names, [0] * len(names))
    alone, scores = scores["group_accs"], scores | task.target.scores(predictions, split.targets, pooled)
    return scores | {
        "small_group_accs": {n: acc for n, acc in alone.items() if n not in scores["group_accs"]}
    }
