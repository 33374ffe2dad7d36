"""How long a run is, when it is evaluated, and how its learning rate moves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from asgdro_plugin.config.fields import Settings, hparam


@dataclass(frozen=True)
class Stage:
    """A stretch of a run. Its two functions take the run's step, and must depend on that alone."""

    until: float
    """The first step that is no longer this stage's."""
    sampler: Callable[[int], Any]
    """The batch's positions in the training split."""
    learning_rate: Callable[[int], float] | float | None = None
    """Of the optimiser's first group. Other groups keep their ratio to it, and None leaves them all."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    steps_per_epoch: float
    checkpoint_freq: int | None
    """None evaluates at the end of each epoch."""
    first_scored: int = 0
    """Earlier steps are saved but not evaluated, so they cannot be selected."""

    def evaluates_after(self, step: int) -> bool:
        return step >= self.first_scored and self.saves_after(step)

    def saves_after(self, step: int) -> bool:
        if step == self.steps - 1:
            return True
        if self.checkpoint_freq is None:
            return (step + 1) % self.steps_per_epoch == 0
        return step % self.checkpoint_freq == 0

    def epoch_at(self, step: int) -> float:
        """DomainBed counts the steps before this one. By epochs, the first evaluation is at 1."""
        return (step + (self.checkpoint_freq is None)) / self.steps_per_epoch


class Pacing(Settings):
    epochs: PositiveInt | None = hparam(None, "The length of a run, unless `--steps` is given")
    scheduler: Literal["constant", "linear", "cosine", "exponential"] = hparam("constant", "How `lr` falls")
    warmup_steps: NonNegativeInt = hparam(0, "The steps over which it first rises from 0")
    lr_decay: float = hparam(0.96, "Its factor an epoch", gt=0, le=1, only_if=("scheduler", ["exponential"]))

    def rate_at(self, lr: float, schedule: Schedule, step: int) -> float:
        """A function of the step alone, so a resumed run needs no scheduler state."""
        if step < self.warmup_steps:
            return lr * step / self.warmup_steps
        done = (step - self.warmup_steps) / max(1, schedule.steps - self.warmup_steps)
        factors = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "exponential": self.lr_decay ** (step // schedule.steps_per_epoch),
        }
        return lr * float(factors[self.scheduler])
