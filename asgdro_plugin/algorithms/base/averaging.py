"""The hyperparameters of an algorithm that may score an average of its weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeInt

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from asgdro_plugin.algorithms.methods.method import Trained

_AVERAGING = ("weight_average", [True])


class Averaging(Algorithm):
    weight_average: bool = hparam(False, "Scores an average of the weights", known_as=["swa"], is_tuned=False)
    weight_average_start: NonNegativeInt = hparam(0, "The steps that it leaves out first", only_if=_AVERAGING)
    weight_average_decay: float | None = hparam(
        None, "Makes it an exponential average", gt=0, lt=1, known_as=["ema"], only_if=_AVERAGING
    )

    def add_average(self, method: Trained) -> None:
        from asgdro_plugin.algorithms.methods.averaging import WeightAverage

        if self.weight_average:
            method.weight_average = WeightAverage(
                method.network, self.weight_average_start, self.weight_average_decay
            )

    def schedule(self, usual: Schedule) -> Schedule:
        if self.weight_average and self.weight_average_start >= usual.steps:
            raise UserError(
                f"weight_average_start is {self.weight_average_start}, but the run has {usual.steps} steps, "
                "so nothing would be averaged. Lower it."
            )
        return usual

    def first_judged(self, schedule: Schedule) -> int:
        return max(super().first_judged(schedule), self.weight_average_start * self.weight_average)
