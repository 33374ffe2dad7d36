"""A run's data by split and group, and which groups are its minority."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from asgdro_plugin.data.grouped import GroupedData, Role, Rows, Source, Split, Task
from asgdro_plugin.errors import UserError, match_name

MOST_GROUPS = 32
MINORITY_BELOW = 0.5


@dataclass(frozen=True)
class Examples:
    task: Task
    group_names: Sequence[str]
    """Every group, also those that training never saw. The splits' ids count in these."""
    splits: dict[str, Split]

    @classmethod
    def of(cls, data: GroupedData) -> "Examples":
        if data.environments:
            return cls(data.task, data.environments, _splits_of_domains(data, data.environments))
        scored = {name: split.labelled()[0] for name, split in data.evaluation.items()}
        splits = {"train": data.train} | {name: split for name, split in scored.items() if len(split)}
        if data.every_group is None:
            return cls(data.task, data.task.group_names, splits)
        ids, names = data.every_group()
        regrouped = {name: replace(s, groups=torch.from_numpy(ids[s.rows])) for name, s in splits.items()}
        return cls(data.task, names, regrouped)

    @property
    def source(self) -> Source:
        return self.splits["train"].source

    def read_through(self, source: Source) -> "Examples":
        return replace(self, splits={name: replace(s, source=source) for name, s in self.splits.items()})

    def split(self, name: str | None) -> Split:
        """Without a name, examples that were not trained on, from as many groups as there are."""
        if name is not None:
            return self.splits[match_name("split", name, self.splits)]
        return next(self.splits[name] for name in ("out", "test", "val") if name in self.splits)

    def groups_in(self, split: Split, names: Sequence[str] | None) -> list[int]:
        """The named groups, or all that the split has. A group's number serves as a name too."""
        present: list[int] = split.groups.unique().tolist()
        if names is None and len(present) > MOST_GROUPS:
            raise UserError(
                f"The split has {len(present):,} groups, over the limit of {MOST_GROUPS}. Choose some with "
                f"--groups, by name or number, such as {self.group_names[present[0]]!r} or {present[0]}."
            )
        if names is None:
            return present
        return list(dict.fromkeys(self._group_called(name, present) for name in names))

    def _group_called(self, name: str, present: Sequence[int]) -> int:
        for spelling in (self.group_names.__getitem__, lambda group: self.group_names[group].lower(), str):
            for group in present:
                if spelling(group) in (name, name.strip().lower()):
                    return group
        choices = "; ".join(f"{group} ({self.group_names[group]})" for group in present[:MOST_GROUPS])
        raise UserError(f"Unknown group {name!r} for this split. Give a number or name, such as: {choices}.")

    def majority_and_minority(self) -> tuple[list[int], list[int]]:
        """A minority group has under half the training examples of the largest group of its class.

        Where a class has no second group, or a group has several classes, it is held against all groups.
        """
        train = self.splits["train"]
        groups, labels = train.groups.numpy(), train.targets.flatten().numpy()
        sizes = np.bincount(groups, minlength=len(self.group_names))
        lowest, highest = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
        np.minimum.at(lowest, groups, labels)
        np.maximum.at(highest, groups, labels)
        largest = np.full(len(sizes), sizes.max())
        for label in np.unique(lowest[lowest == highest]):
            if (peers := (lowest == label) & (highest == label)).sum() > 1:
                largest[peers] = sizes[peers].max()
        is_small = sizes < MINORITY_BELOW * largest
        return np.flatnonzero(~is_small).tolist(), np.flatnonzero(is_small & (sizes > 0)).tolist()


def sample(split: Split, groups: Sequence[int], most: int, seed: int) -> Rows:
    """Positions in the split, drawn evenly from the examples of these groups, in one order for all runs."""
    by_row = np.argsort(split.rows)
    members = by_row[np.isin(split.groups.numpy()[by_row], groups)]
    return np.random.default_rng(seed).permutation(members)[:most]


def joined(splits: Sequence[Split]) -> Split:
    rows, targets, groups = zip(*((split.rows, split.targets, split.groups) for split in splits), strict=True)
    return Split(splits[0].source, np.concatenate(rows), torch.cat(targets), torch.cat(groups))


def _splits_of_domains(data: GroupedData, environments: Sequence[str]) -> dict[str, Split]:
    """As in DomainBed's scores: `val` is the training domains' `out`, and `test` the others' `in`."""
    trained = [environments.index(name) for name in data.task.group_names]
    splits = {"train": replace(data.train, groups=torch.tensor(trained)[data.train.groups])}
    roles_of = {
        "val": [Role.VALIDATION],
        "test": [Role.TEST],
        "out": [Role.VALIDATION, Role.ORACLE],
        "held_out": [Role.TEST, Role.ORACLE],
    }
    for name, roles in roles_of.items():
        if parts := data.with_role(*roles).values():
            by_domain = [replace(s, groups=torch.full_like(s.groups, s.environment or 0)) for s in parts]
            splits[name] = joined(by_domain)
    return splits
