"""A data set's classes, splits and groups, and what in them would spoil a run. It needs no torch."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.copies import Keys
from asgdro_plugin.data.grouped import Codes
from asgdro_plugin.data.readers.numbers import GAPS, is_number
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.errors import some_of

TINY_GROUP = 10


@dataclass(frozen=True)
class DataSummary:
    """Each example's class, group and split, as codes into the lists of names.

    The first two splits are ``train`` and ``val``. An unlabelled example has the label and the group -1.
    """

    class_names: Sequence[str]
    group_names: Sequence[str]
    split_names: Sequence[str]
    labels: NDArray[Any]
    """Where there are no classes, these are numbers."""
    groups: Codes
    splits: Codes
    inputs: Any = ()
    """Files, texts or features, where the data set lists them."""
    holds_out_groups: bool = False
    """Whether some groups are meant to be missing from training, as test domains are."""
    keys: Keys | None = None
    where: Callable[[int], str] = str
    """Where an example is written."""
    held: Any = None
    schema: Schema | None = None
    """These four are a table's."""
    reading: Sequence[str] = ()
    """Sentences that say how the data was read."""

    def counts(self, codes: Codes, size: int) -> Codes:
        """How many examples of each split have each code, in shape (splits, size)."""
        cells = np.bincount((self.splits * size + codes)[codes >= 0], minlength=len(self.split_names) * size)
        return cells.reshape(len(self.split_names), size)

    def in_words(self) -> list[str]:
        sizes = np.bincount(self.splits, minlength=len(self.split_names)).tolist()
        splits = ", ".join(f"{n:,} {name}" for name, n in zip(self.split_names, sizes, strict=True) if n)
        classes = f"Classes, in order: {some_of(self.class_names)}. " if self.class_names else ""
        return [
            *self.reading,
            f"{classes}Groups: {some_of(self.group_names) or 'to be inferred'}. Examples: {splits}.",
        ]

    def warnings(self) -> Iterator[str]:
        yield from self._group_warnings()
        if self.class_names:
            yield from self._class_warnings()
        for kind, names in (("Classes", self.class_names), ("Groups", self.group_names)):
            if twins := near_twins(names):
                yield f"{kind} that are kept apart but may be one: {some_of(twins)}."

    def _group_warnings(self) -> Iterator[str]:
        by_group = self.counts(self.groups, len(self.group_names))
        train, val = by_group[:2]
        if self.holds_out_groups or (self.groups[self.splits < 2] < 0).any():
            return
        is_large = by_group.sum(0) >= TINY_GROUP
        checks = [
            (is_large & (train == 0), "Groups missing from training, which no method can protect"),
            (
                is_large & (train > 0) & (val == 0),
                "Groups missing from validation, which selection cannot see",
            ),
        ]
        for flagged, problem in checks:
            if flagged.any():
                yield f"{problem}: {some_of(self.group_names[i] for i in np.flatnonzero(flagged).tolist())}."

    def _class_warnings(self) -> Iterator[str]:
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
        are_mostly_numbers = 3 * len(words) <= len(self.class_names)
        if odd := [word for word in words if are_mostly_numbers or word.lower() in GAPS - {"none"}]:
            yield f"Classes that look like gaps or mistakes: {some_of(odd)}."
        if {"-1", "0", "2"} <= set(self.class_names) and "-2" not in self.class_names:
            yield "-1 is a class, since training has it. If it means no label, drop those training rows."

    def shared_by_splits(self, kind: str, keys: Iterable[Any], show: Callable[[int], str]) -> Iterator[str]:
        """A warning, if examples with equal keys are in two splits. ``show`` names one by its row."""
        hashes = np.fromiter(map(hash, keys), np.int64, len(self.splits))
        # Several test splits may show the same examples in different ways.
        role_names = [re.sub("^test_.*", "test", name) for name in self.split_names]
        _, roles = np.unique(role_names, return_inverse=True)
        order = np.lexsort((self.splits, hashes))
        leaks = (np.diff(hashes[order]) == 0) & (np.diff(roles[self.splits[order]]) != 0)
        if leaks.any():
            pairs = zip(order[:-1][leaks].tolist(), order[1:][leaks].tolist(), strict=True)
            split = [self.split_names[number] for number in self.splits.tolist()]
            names = (f"{show(a)} ({split[a]} and {split[b]})" for a, b in pairs)
            yield f"{kind} in two splits, which inflates scores: {some_of(names)}."


def near_twins(names: Sequence[str]) -> list[str]:
    """A phrase for each set of names that differ only in case, spacing or how a number is written."""
    alike = defaultdict(list)
    for name in names:
        alike[tuple(map(_loosely, re.split(", | = ", name)))].append(name)
    return [" and ".join(map(repr, same)) for same in alike.values() if len(same) > 1]


def _loosely(name: str) -> str | float:
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
    return float(plain) if plain.replace(".", "", 1).isdecimal() else plain
