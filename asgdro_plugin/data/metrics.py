"""Accuracy overall and by group, as fractions."""

from typing import Any

import torch
from torch import Tensor

from asgdro_plugin.data.grouped import Split, Task


def accuracy(split: Split, predictions: Tensor) -> dict[str, Any]:
    return {"acc": int((predictions == split.targets).sum()) / len(split)}


def group_accuracies(task: Task, split: Split, predictions: Tensor) -> dict[str, Any]:
    """Overall, worst-group, mean and training-weighted accuracy, over the groups that the split has."""
    count = len(task.group_names)
    sizes = torch.bincount(split.groups, minlength=count)
    hits = torch.bincount(split.groups[predictions == split.targets], minlength=count)
    present = sizes.nonzero()[:, 0]
    accuracies = hits[present].double() / sizes[present]
    shares = torch.tensor(task.group_sizes, dtype=torch.float64)[present]
    names = [task.group_names[group] for group in present.tolist()]
    metrics = {
        **accuracy(split, predictions),
        "worst_group_acc": accuracies.min().item(),
        "mean_group_acc": accuracies.mean().item(),
        "group_accs": dict(zip(names, accuracies.tolist(), strict=True)),
    }
    if shares.any():
        metrics["train_weighted_acc"] = (accuracies @ shares / shares.sum()).item()
    return metrics
