"""Data sets with fixed ``train``, ``val`` and ``test`` splits, selected on the worst validation group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Sources, Split, Task, TensorSource
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

SPLITS = ("train", "val", "test")


def with_fixed_splits(
    inputs: Any,
    labels: Any,
    groups: Any,
    splits: Any,
    class_names: Sequence[str],
    group_names: Sequence[str],
    domain_of_group: Sequence[int] | None = None,
    split_names: Sequence[str] = SPLITS,
    *,
    may_lack_labels: bool = False,
) -> GroupedData:
    """``inputs`` is an array of images or vectors, or ``Sources``. The next three index the names."""
    import torch

    sources = inputs
    if not isinstance(inputs, Sources):
        sources = Sources.in_memory(TensorSource(torch.as_tensor(inputs).float()))
    size = len(labels if inputs is sources else inputs)
    coded = zip(("labels", "groups", "splits"), (labels, groups, splits), strict=True)
    for (what, codes), names in zip(coded, (class_names, group_names, split_names), strict=True):
        if np.shape(codes) != (size,) or not np.isin(codes, range(-may_lack_labels, len(names))).all():
            raise UserError(f"{what} must hold {size} numbers from 0 to {len(names) - 1}, one an example.")
        if len(set(names)) < len(names):
            raise UserError(f"Two of the data set's {what} have one name. Give each its own.")
    if domain_of_group is not None and len(domain_of_group) != len(group_names):
        raise UserError(f"domain_of_group must hold {len(group_names)} numbers, one a group.")
    if inputs is not sources and sources.shape[2:] in ((1,), (3,)) and sources.shape[0] > 3:
        raise UserError(f"The images have shape {sources.shape}. Put the channels first.")
    labels, groups = torch.as_tensor(labels).long(), torch.as_tensor(groups).long()
    rows_of = {name: np.flatnonzero(np.asarray(splits) == number) for number, name in enumerate(split_names)}
    evaluation = sources.splits(rows_of, labels, groups)
    if not evaluation.keys() >= {"train", "val"}:
        raise UserError("The data set needs examples in both train and val. Correct its splits.")
    train = evaluation.pop("train")
    titles = tuple(map(str, class_names)), tuple(map(str, group_names))
    sizes = tuple(train.groups[train.groups >= 0].bincount(minlength=len(group_names)).tolist())
    domains = (0,) * len(sizes) if domain_of_group is None else tuple(map(int, domain_of_group))
    task = Task(sources.shape, *titles, sizes, False, sources.preprocessing, domains, sources.encoding)
    score = partial(group_accuracies, task)
    facts = [Coded(labels.numpy(), task.class_names), Coded(np.asarray(splits).astype(int), split_names)]
    listing = Listing(sources.plain, np.arange(size), facts, Coded(groups.numpy(), task.group_names))
    return GroupedData(listing, task, train, evaluation, score, ("val_worst_group_acc",), len(train))


def group_accuracies(task: Task, split: Split, predictions: Tensor) -> dict[str, Any]:
    """Overall, worst-group, mean and training-weighted accuracy, over the groups that the split has."""
    split, known = split.labelled()
    if not len(split):
        return {}
    count, predictions = len(task.group_names), predictions[known]
    sizes = split.groups.bincount(minlength=count)
    hits = split.groups[predictions == split.targets].bincount(minlength=count)
    present = sizes.nonzero()[:, 0]
    accuracies = hits[present].double() / sizes[present]
    shares = accuracies.new_tensor(task.group_sizes)[present]
    names = [task.group_names[group] for group in present.tolist()]
    metrics = {
        **split.accuracy(predictions),
        "worst_group_acc": accuracies.min().item(),
        "mean_group_acc": accuracies.mean().item(),
        "group_accs": dict(zip(names, accuracies.tolist(), strict=True)),
    }
    if shares.any():
        metrics["train_weighted_acc"] = (accuracies @ shares / shares.sum()).item()
    return metrics
