"""Drawing the splits that a table lacks."""

from pathlib import Path

import numpy as np

from asgdro_plugin.data.census import Codes
from asgdro_plugin.errors import UserError

SHARE_PER_HELD_OUT_SPLIT = 0.15


def completed(path: Path, given: Codes | None, groups: Codes, labels: Codes, seed: int) -> Codes:
    splits = stratified_split(groups, labels, 2, seed) if given is None else given
    if not (splits == 0).any():
        raise UserError(f"{path} has no rows in the split train. Correct its splits.")
    if given is not None and not (splits == 1).any():
        splits, training = splits.copy(), splits == 0
        splits[training] = stratified_split(groups[training], labels[training], 1, seed)
    if not (splits == 1).any():
        raise UserError(f"{path} has no group with two examples, so none can validate. Use coarser groups.")
    return splits


def stratified_split(groups: Codes, labels: Codes, held_out_splits: int, seed: int) -> Codes:
    """Each group gives its share to each held-out split, at least one if it can, spread over its classes."""
    random = np.random.RandomState(seed)
    shuffle = random.permutation
    order = np.lexsort((shuffle(len(groups)), shuffle(labels.max() + 1)[labels], groups))
    sizes = np.bincount(groups)
    size = sizes[groups[order]]
    position = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]
    wanted = held_out_splits * np.maximum(1, np.round(SHARE_PER_HELD_OUT_SPLIT * size).astype(np.int64))
    taken = np.minimum(wanted, size - 1)
    # Picks are evenly spaced from a random start, so that no class is always the one left over.
    offset = random.randint(np.maximum(sizes, 1))[groups[order]]
    first = random.randint(2, size=len(sizes))[groups[order]]
    before, after = ((p * taken + offset) // size for p in (position, position + 1))
    splits = np.zeros(len(groups), np.int64)
    splits[order] = np.where(after > before, 1 + (before + first * (taken > 1)) % held_out_splits, 0)
    return splits
