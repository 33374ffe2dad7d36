"""Which training examples make up each step's batch.

A batch depends on the seed and the step alone, so a resumed run needs no sampler state.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.grouped import GroupedData, Rows
from asgdro_plugin.errors import UserError

TICKETS_A_UNIT = 2**16
_BY_GROUPS = ("sampler", ["groups"])


class Sampler(ABC):
    def __init__(self, batch_size: int, seed: int) -> None:
        self._batch_size, self._seed = batch_size, seed

    @abstractmethod
    def __call__(self, step: int) -> Rows:
        """Positions in the training split."""

    def _random(self, counter: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, counter])


class Members:
    """The positions of each id that occurs, for drawing from many groups at once."""

    def __init__(self, ids: Rows, weights: NDArray[np.float64] | None = None) -> None:
        self._order = np.argsort(ids, kind="stable")
        _, self._starts, self._sizes = np.unique(ids[self._order], return_index=True, return_counts=True)
        ordered = np.ones(len(ids)) if weights is None else weights[self._order]
        self.totals = np.add.reduceat(ordered, self._starts)
        # A member has tickets by its weight. Whole weights then draw as repeated examples would.
        tickets = np.ceil(ordered * (TICKETS_A_UNIT if (ordered % 1).any() else 1)).astype(np.int64)
        self._last_tickets = None if weights is None else tickets.cumsum()
        self._tickets = np.add.reduceat(tickets, self._starts)
        self._first_tickets = self._tickets.cumsum() - self._tickets

    def __len__(self) -> int:
        return len(self._sizes)

    def of(self, group: int) -> Rows:
        return self._order[self._starts[group] : self._starts[group] + self._sizes[group]]

    def draw(self, which: Rows, random: np.random.Generator) -> Rows:
        """One member of each listed group, counting only the groups that occur."""
        drawn = self._first_tickets[which] + random.integers(self._tickets[which])
        places = drawn if self._last_tickets is None else np.searchsorted(self._last_tickets, drawn, "right")
        members: Rows = self._order[places]
        return members


class Uniform(Sampler):
    """One shuffle after another, cut into full batches."""

    def __init__(self, size: int, batch_size: int, seed: int) -> None:
        super().__init__(batch_size, seed)
        self._size = size
        self._shuffled_for, self._shuffle = -1, np.arange(0)

    def __call__(self, step: int) -> Rows:
        epochs, offsets = np.divmod(step * self._batch_size + np.arange(self._batch_size), self._size)
        return np.concatenate([self._order(int(e))[offsets[epochs == e]] for e in np.unique(epochs)])

    def _order(self, epoch: int) -> Rows:
        if epoch != self._shuffled_for:
            self._shuffled_for, self._shuffle = epoch, self._random(epoch).permutation(self._size)
        return self._shuffle


class FewGroups(Sampler):
    """WILDS' group loader: some groups are chosen, and each fills an equal share of the batch."""

    def __init__(self, groups: Rows, count: int, batch_size: int, seed: int, *, distinct: bool) -> None:
        super().__init__(batch_size, seed)
        self._members, self._count, self._distinct = Members(groups), count, distinct
        if distinct and count > len(self._members):
            raise UserError(
                f"n_groups_per_batch is {count}, but training has only {len(self._members)} groups. "
                'Lower it, or set "distinct_groups": false.'
            )
        if batch_size % count:
            raise UserError(
                f"batch_size {batch_size} is no multiple of n_groups_per_batch {count}. Change one."
            )

    def __call__(self, step: int) -> Rows:
        random = self._random(step)
        chosen = random.choice(len(self._members), self._count, replace=not self._distinct)
        shares = [self._members.of(group) for group in chosen]
        share = self._batch_size // self._count
        return np.concatenate([random.choice(rows, share, replace=len(rows) < share) for rows in shares])


class Balanced(Sampler):
    """With replacement, and each group equally likely. One under ``least`` examples gets that much less."""

    def __init__(self, members: Members, least: int, batch_size: int, seed: int) -> None:
        super().__init__(batch_size, seed)
        shares = np.minimum(members.totals, least)
        self._members, self._shares = members, shares / shares.sum() if np.ptp(shares) else None

    def __call__(self, step: int) -> Rows:
        random = self._random(step)
        return self._members.draw(random.choice(len(self._members), self._batch_size, p=self._shares), random)


class PerDomain(Sampler):
    """``batch_size`` examples from each domain in turn, with replacement, with any strata equally likely."""

    def __init__(self, domains: Rows, strata: Rows | None, batch_size: int, seed: int) -> None:
        super().__init__(batch_size, seed)
        self._positions = [np.flatnonzero(domains == domain) for domain in np.unique(domains)]
        strata = np.zeros_like(domains) if strata is None else strata
        self._strata = [Members(strata[positions]) for positions in self._positions]

    def __call__(self, step: int) -> Rows:
        random = self._random(step)
        draws = (
            strata.draw(random.integers(len(strata), size=self._batch_size), random)
            for strata in self._strata
        )
        return np.concatenate([own[drawn] for own, drawn in zip(self._positions, draws, strict=True)])


class Sampling(Settings):
    batch_size: PositiveInt = hparam(32, "Examples in a step, from each domain if there are domains")
    sampler: Literal["uniform", "balanced", "groups"] | None = hparam(None, "How fixed splits are sampled")
    n_groups_per_batch: PositiveInt = hparam(4, "How many groups share a batch equally", only_if=_BY_GROUPS)
    distinct_groups: bool = hparam(True, "Whether those groups must differ", only_if=_BY_GROUPS)
    class_balanced: bool = hparam(False, "Draws each domain's classes with equal probability")

    def check_sampling(self, given: Mapping[str, Any], *, has_domains: bool) -> None:
        """Refuse settings that no sampler would read. ``given`` are those that differ from the defaults."""
        if has_domains and given.get("sampler"):
            raise UserError("A data set of domains draws batch_size examples from each. Remove sampler.")
        if not has_domains and given.get("class_balanced"):
            raise UserError('class_balanced is for data sets of domains. Use "sampler": "balanced" instead.')
        if given.keys() & {"n_groups_per_batch", "distinct_groups"} and self.sampler != "groups":
            raise UserError('n_groups_per_batch and distinct_groups need "sampler": "groups". Add that.')

    def build_sampler(self, data: GroupedData, seed: int) -> Sampler:
        groups, targets, size = data.train.groups.numpy(), data.train.targets.numpy(), self.batch_size
        if data.task.groups_are_domains:
            return PerDomain(groups, targets if self.class_balanced else None, size, seed)
        if self.sampler == "balanced":
            return Balanced(Members(groups, data.train.weights), data.task.min_group_size, size, seed)
        if data.train.weights is not None:
            return Balanced(Members(0 * groups, data.train.weights), 1, size, seed)
        if self.sampler == "groups":
            return FewGroups(groups, self.n_groups_per_batch, size, seed, distinct=self.distinct_groups)
        return Uniform(len(groups), size, seed)
