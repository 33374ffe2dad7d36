"""A data set's classes, splits and groups, and what in them would spoil a run. It needs no torch."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.inputs.numbers import GAPS, is_number

Codes = NDArray[np.int64]
TINY_GROUP = 10
NAMES_SHOWN = 5


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - NAMES_SHOWN:,} more" if len(listed) > NAMES_SHOWN else ""
    return "; ".join(listed[:NAMES_SHOWN]) + more


@dataclass(frozen=True)
class Census:
    """One entry in each array for each example. The first two splits are ``train`` and ``val``.

    An unlabelled example has the label and the group -1.
    """

    class_names: Sequence[str]
    group_names: Sequence[str]
    split_names: Sequence[str]
    labels: Codes
    groups: Codes
    splits: Codes
    inputs: Sequence[str] = ()
    """Files or texts, where the data set lists them."""
    holds_out_groups: bool = False
    """Whether some groups are meant to be missing from training, as test domains are."""
    table: Path | None = None
    titles: Sequence[str] = ()
    """For a table, the titles of its inputs' columns."""
    where: Callable[[int], str] = str
    """For a table, where an example is written."""
    is_typed: bool = False
    categories: Collection[str] = ()
    held: Any = None
    """These three as its table has them."""
    reading: Sequence[str] = ()
    """Sentences that say how the data was read."""

    def counts(self, codes: Codes, size: int) -> Codes:
        """Shape (splits, size)."""
        cells = np.bincount((self.splits * size + codes)[codes >= 0], minlength=len(self.split_names) * size)
        return cells.reshape(len(self.split_names), size)

    def in_words(self) -> list[str]:
        sizes = np.bincount(self.splits, minlength=len(self.split_names)).tolist()
        splits = ", ".join(f"{n:,} {name}" for name, n in zip(self.split_names, sizes, strict=True) if n)
        classes = f"Classes, in order: {some_of(self.class_names)}. " * bool(self.class_names)
        return [
            *self.reading,
            f"{classes}Groups: {some_of(self.group_names) or 'to be inferred'}. Examples: {splits}.",
        ]

    def warnings(self) -> Iterator[str]:
        by_group = self.counts(self.groups, len(self.group_names))
        train, val = by_group[:2]
        checks = [((train > 0) & (train < TINY_GROUP), f"Tiny groups, under {TINY_GROUP} training examples")]
        if not self.holds_out_groups and (self.groups[self.splits < 2] >= 0).all():
            few = f"Groups with under {TINY_GROUP} validation examples, so selection is noisy"
            checks += [
                ((train == 0) & by_group.any(0), "Groups missing from training, which no method can protect"),
                ((train > 0) & (val == 0), "Groups missing from validation, which selection cannot see"),
                ((val > 0) & (val < TINY_GROUP), few),
            ]
        for flagged, problem in checks:
            if flagged.any():
                yield f"{problem}: {some_of(self.group_names[i] for i in np.flatnonzero(flagged).tolist())}."
        if self.class_names:
            by_class = self.counts(self.labels, len(self.class_names))
            if unseen := np.flatnonzero((by_class[0] == 0) & by_class.any(0)).tolist():
                yield f"Classes missing from training: {some_of(self.class_names[i] for i in unseen)}."
            if unchecked := np.flatnonzero((by_class[0] > 0) & (by_class[1] == 0)).tolist():
                yield f"Classes missing from validation: {some_of(self.class_names[i] for i in unchecked)}."
            for name, row in zip(self.split_names[1:], by_class[1:], strict=True):
                if row.max() == row.sum() >= TINY_GROUP:
                    only = self.class_names[row.argmax()]
                    yield f"All of {name} has the class {only}. If that is a placeholder, empty those cells."
            words = [name for name in self.class_names if not is_number(name)]
            if odd := [
                n for n in words if n.lower() in GAPS - {"none"} or 3 * len(words) <= len(self.class_names)
            ]:
                yield f"Classes that look like gaps or mistakes: {some_of(odd)}."
            if {"-1", "0", "2"} <= set(self.class_names) and "-2" not in self.class_names:
                yield "-1 is a class, since training has it. If it means no label, drop those training rows."
        for kind, names in (("Classes", self.class_names), ("Groups", self.group_names)):
            if twins := near_twins(names):
                yield f"{kind} that are kept apart but may be one: {some_of(twins)}."

    def shared_by_splits(self, kind: str, keys: Iterable[Any], show: Callable[[str], str]) -> Iterator[str]:
        hashes = np.fromiter(map(hash, keys), np.int64, len(self.splits))
        # Several test splits may show the same examples in different ways.
        roles = np.unique(
            [re.sub("^test_.*", "test", name) for name in self.split_names], return_inverse=True
        )[1]
        order = np.lexsort((self.splits, hashes))
        leaks = (np.diff(hashes[order]) == 0) & (np.diff(roles[self.splits[order]]) != 0)
        if leaks.any():
            pairs = zip(order[:-1][leaks].tolist(), order[1:][leaks].tolist(), strict=True)
            split = [self.split_names[number] for number in self.splits.tolist()]
            names = (f"{show(self.inputs[a])} ({split[a]} and {split[b]})" for a, b in pairs)
            yield f"{kind} in two splits, which inflates scores: {some_of(names)}."


def near_twins(names: Sequence[str]) -> list[str]:
    alike = defaultdict(list)
    for name in names:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        alike[float(plain) if plain.replace(".", "", 1).isdecimal() else plain].append(name)
    return [" and ".join(map(repr, same)) for same in alike.values() if len(same) > 1]
