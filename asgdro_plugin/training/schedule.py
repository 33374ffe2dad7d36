"""How long a run is, and when it is evaluated."""

import math
from dataclasses import dataclass

from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.training.plan import Plan


@dataclass(frozen=True)
class Schedule:
    steps: int
    steps_per_epoch: float
    checkpoint_freq: int | None
    """None evaluates at the end of each epoch."""

    @classmethod
    def of(cls, plan: Plan, data: GroupedData) -> "Schedule":
        job, hparams = plan.job, plan.request.hparams
        per_epoch = data.epoch_size / hparams.batch_size
        if hparams.epochs is None:
            frequency = job.checkpoint_freq or plan.dataset.checkpoint_freq
            return cls(job.steps or plan.dataset.steps, per_epoch, frequency)
        per_epoch = math.ceil(per_epoch)
        return cls(job.steps or hparams.epochs * per_epoch, per_epoch, job.checkpoint_freq)

    def evaluates_after(self, step: int) -> bool:
        if step == self.steps - 1:
            return True
        if self.checkpoint_freq is None:
            return (step + 1) % self.steps_per_epoch == 0
        return step % self.checkpoint_freq == 0

    def epoch_at(self, step: int) -> float:
        """DomainBed counts the steps before this one. By epochs, the first evaluation is at 1."""
        return (step + (self.checkpoint_freq is None)) / self.steps_per_epoch
