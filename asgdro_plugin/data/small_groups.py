"""What becomes of groups that are too small to train on, or to score, by themselves."""

from collections.abc import Sequence

import numpy as np

from asgdro_plugin.data.grouped import Coded, Codes, Task

LEAST_TO_SCORE = 10


def classes_of_groups(groups: Codes, classes: Codes, count: int) -> tuple[int, ...] | None:
    """The class of each of ``count`` groups, or None if some group has several. Below 0 is no value."""
    known = (groups >= 0) & (classes >= 0)
    found = np.zeros(count, np.int64)
    found[groups[known]] = classes[known]
    return tuple(found.tolist()) if (found[groups[known]] == classes[known]).all() else None


def trained_as(task: Task) -> Codes:
    """For each group, the one that its examples count as in training.

    The small groups of a class count as the largest of them. If they are still too few, they join the next
    smallest. Groups that mix classes may all be small by design, so there only the unusually small count.
    """
    sizes = np.array(task.group_sizes or [1] * len(task.group_names))
    least, stand_ins = float(task.min_group_size), np.arange(len(sizes))
    if task.class_of_group is None:
        least = min(least, sizes.sum() / max(1, np.count_nonzero(sizes)) / 2)
    classes = np.array(task.class_of_group or [0] * len(sizes))
    is_small = (sizes > 0) & (sizes < least)
    for own in np.unique(classes[is_small]).tolist():
        small = np.flatnonzero(is_small & (classes == own))
        large = np.flatnonzero((sizes >= least) & (classes == own))
        is_enough = sizes[small].sum() >= least or not len(large)
        stand_ins[small] = small[sizes[small].argmax()] if is_enough else large[sizes[large].argmin()]
    return stand_ins


def sizes_for_adjustment(task: Task) -> tuple[int, ...] | None:
    """Those of the groups as they train. A rare class that is still small gains no more than at the limit."""
    if task.group_sizes is None:
        return None
    sizes = np.bincount(trained_as(task), task.group_sizes, len(task.group_sizes)).astype(np.int64)
    return tuple(np.where(sizes > 0, np.maximum(sizes, task.min_group_size), 0).tolist())


def pooled_for_scores(groups: Coded, class_of_group: Sequence[int], class_names: Sequence[str]) -> Coded:
    """The small groups of each class as one, under a name that follows the others. One alone stays."""
    sizes, classes = np.bincount(groups.codes[groups.codes >= 0], minlength=len(groups.names)), class_of_group
    is_small = (sizes > 0) & (sizes < LEAST_TO_SCORE)
    has_peers = np.bincount(classes, is_small)[list(classes)] > 1
    codes = np.where(is_small & has_peers, len(sizes) + np.array(classes), np.arange(len(sizes)))
    names = [*groups.names, *(f"small groups of class {name}" for name in class_names)]
    return Coded(np.append(codes, -1)[groups.codes], names)


def headline_groups(task: Task, groups: Codes) -> Coded:
    """A split's groups, as its worst one is found among them."""
    if task.class_of_group is None:
        return Coded(groups, task.group_names)
    return pooled_for_scores(Coded(groups, task.group_names), task.class_of_group, task.class_names)
