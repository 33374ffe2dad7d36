"""How long a run is, when it is evaluated, and how its learning rate moves."""

import math
from dataclasses import dataclass

from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.hparams import Hparams, parse_json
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
        if not plan.method.trains:
            return cls(1, per_epoch, 1)
        if hparams.epochs is None:
            frequency = job.checkpoint_freq or plan.dataset.checkpoint_freq
            return cls(job.steps or plan.dataset.steps, per_epoch, frequency)
        per_epoch = math.ceil(per_epoch)
        least = 0 if "epochs" in parse_json(job.hparams) else math.ceil(plan.dataset.min_steps / per_epoch)
        return cls(job.steps or max(hparams.epochs, least) * per_epoch, per_epoch, job.checkpoint_freq)

    def evaluates_after(self, step: int) -> bool:
        if step == self.steps - 1:
            return True
        if self.checkpoint_freq is None:
            return (step + 1) % self.steps_per_epoch == 0
        return step % self.checkpoint_freq == 0

    def learning_rate(self, step: int, hparams: Hparams) -> float:
        """A function of the step alone, so a resumed run needs no scheduler state."""
        if step < hparams.warmup_steps:
            return hparams.lr * step / hparams.warmup_steps
        done = (step - hparams.warmup_steps) / max(1, self.steps - hparams.warmup_steps)
        factors = {
            "constant": 1.0,
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "exponential": hparams.lr_decay ** (step // self.steps_per_epoch),
        }
        return hparams.lr * float(factors[hparams.scheduler])

    def epoch_at(self, step: int) -> float:
        """DomainBed counts the steps before this one. By epochs, the first evaluation is at 1."""
        return (step + (self.checkpoint_freq is None)) / self.steps_per_epoch
