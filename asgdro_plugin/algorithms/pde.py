"""PDE (Deng et al., 2023): warm up on groups cut to one size, then let the other examples in slowly."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from asgdro_plugin.algorithms.base.schedule import Schedule, Stage
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.distributions import one_of, power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import GroupedData, Rows

if TYPE_CHECKING:
    from asgdro_plugin.algorithms.methods.method import Method

log = logging.getLogger(__name__)


class PDE(Supervised):
    """Starts on groups cut to one size, then adds the other examples slowly (Deng et al., 2023)."""

    pde_warmup_share: float = hparam(one_of(0.5, 0.1, 0.3, 0.5), "The warm-up's share of the run", gt=0, lt=1)
    pde_lr_factor: float = hparam(power_of_ten(0.01, -2, 0), "The factor on `lr` after it", gt=0, le=1)
    pde_expansions: PositiveInt = hparam(16, "How often examples are then added")
    pde_examples: PositiveInt = hparam(one_of(10, 10, 50, 100), "How many each time")

    is_for_hosts = False
    usual_sampler = None

    def inert(self) -> set[str]:
        return super().inert() | {"sampler", "class_balanced", "n_groups_per_batch", "distinct_groups"}

    def schedule(self, usual: Schedule) -> Schedule:
        if round(self.pde_warmup_share * usual.steps) in (0, usual.steps):
            log.warning("In %d steps, PDE's warm-up or its expansion never begins.", usual.steps)
        return super().schedule(usual)

    def first_judged(self, schedule: Schedule) -> int:
        return max(super().first_judged(schedule), round(self.pde_warmup_share * schedule.steps))

    def stages(self, method: Method, data: GroupedData, schedule: Schedule, seed: int) -> Iterator[Stage]:
        """One stage, so that the optimiser keeps its momentum, which the method relies on."""
        warmup = round(self.pde_warmup_share * schedule.steps)
        groups = data.train.groups.numpy()
        order = in_turns(groups, seed)
        _, sizes = np.unique(groups, return_counts=True)
        batch_size = self.batch_size * (len(sizes) if data.task.groups_are_domains else 1)

        def sampler(step: int) -> Rows:
            rounds = 0
            if step >= warmup:
                rounds = 1 + (step - warmup) * self.pde_expansions // (schedule.steps - warmup)
            pool = order[: len(sizes) * sizes.min() + rounds * self.pde_examples]
            random = np.random.default_rng([seed, step])
            return random.choice(pool, batch_size, replace=len(pool) < batch_size)

        def rate(step: int) -> float:
            return self.rate_at(self.lr, schedule, step) * (1 if step < warmup else self.pde_lr_factor)

        yield Stage(schedule.steps, sampler, rate)


def in_turns(groups: Rows, seed: int) -> Rows:
    """All positions, with one from each group in turn for as long as that lasts."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    by_group = shuffled[np.argsort(groups[shuffled], kind="stable")]
    turns = np.arange(len(groups)) - np.searchsorted(groups[by_group], groups[by_group])
    ordered: Rows = by_group[np.argsort(turns, kind="stable")]
    return ordered
