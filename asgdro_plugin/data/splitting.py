"""Drawing the splits that a table lacks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from asgdro_plugin.data.grouped import Codes
from asgdro_plugin.errors import UserError

SHARE_PER_HELD_OUT_SPLIT = 0.15


class Strata(NamedTuple):
    """What a split must respect, for each example."""

    groups: Codes
    labels: Codes
    units: Codes
    """Examples that share a number go to one split."""


def completed(path: Path, given: Codes | None, strata: Strata, seed: int) -> Codes:
    """Each example's split: 0 to train, 1 to validate. Given ones stay, but may gain a validation split."""
    splits = split_by_unit(strata, 2, seed) if given is None else given
    if not (splits == 0).any():
        raise UserError(f"{path} has no rows in the split train. Correct its splits.")
    if given is not None and not (splits == 1).any():
        training = splits == 0
        splits = splits.copy()
        splits[training] = split_by_unit(Strata(*(part[training] for part in strata)), 1, seed)
    if not (splits == 1).any():
        raise UserError(
            f"{path} has no group with two examples that may be parted, so none can validate. Copies stay "
            "together, and so do the examples of an entity. Use coarser groups, or give a split column."
        )
    return splits


def split_by_unit(
    strata: Strata, held_out_splits: int, seed: int, share: float = SHARE_PER_HELD_OUT_SPLIT
) -> Codes:
    """A unit counts as one example, of the rarest group that it has."""
    groups, labels, units = strata
    _, unit_of, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) == len(units):
        return stratified_split(groups, labels, held_out_splits, seed, share)
    rarest_first = np.lexsort((np.bincount(groups)[groups], unit_of))
    standing = rarest_first[sizes.cumsum() - sizes]
    unit_groups = groups[standing]
    # A group that is one unit, as a speaker may be, could give nothing. Such groups are drawn from together.
    is_whole_group = (np.bincount(unit_groups)[unit_groups] == 1) & (sizes > 1)
    unit_groups[is_whole_group] = groups.max() + 1
    unit_groups[sizes > len(units) / 2] = groups.max() + 2  # Alone in a group, it stays in training.
    return stratified_split(unit_groups, labels[standing], held_out_splits, seed, share)[unit_of]


def stratified_split(
    groups: Codes, labels: Codes, held_out_splits: int, seed: int, share: float = SHARE_PER_HELD_OUT_SPLIT
) -> Codes:
    """Each example's split, with 0 for training.

    Each group gives its share to each held-out split, at least one if it can, spread over its classes.
    """
    random = np.random.RandomState(seed)
    shuffle = random.permutation
    order = np.lexsort((shuffle(len(groups)), shuffle(labels.max() + 1)[labels], groups))
    sizes = np.bincount(groups)
    size = sizes[groups[order]]
    position = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]
    wanted = held_out_splits * np.maximum(1, np.round(share * size).astype(np.int64))
    taken = np.minimum(wanted, size - 1)
    # Picks are evenly spaced from a random start, so that no class is always the one left over.
    offset = random.randint(np.maximum(sizes, 1))[groups[order]]
    first = random.randint(2, size=len(sizes))[groups[order]]
    before, after = ((p * taken + offset) // size for p in (position, position + 1))
    turn = before + np.where(taken > 1, first, 0)  # A group's only pick goes to validation.
    splits = np.zeros(len(groups), np.int64)
    splits[order] = np.where(after > before, 1 + turn % held_out_splits, 0)
    return splits
