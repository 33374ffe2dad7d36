"""SWAD (Cha et al., 2021): the mean of every step's weights, for as long as the validation loss stays low."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING, cast

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from asgdro_plugin.algorithms.base.algorithm import OutputsOf
from asgdro_plugin.algorithms.base.schedule import Schedule, Stage
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import GroupedData, Inputs, Role, Task
from asgdro_plugin.errors import UserError, warn_once

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.algorithms.methods.host import Host
    from asgdro_plugin.algorithms.methods.loss_valley import LossValley
    from asgdro_plugin.algorithms.methods.method import Method
    from asgdro_plugin.core.step import StepResult


class SWAD(Supervised):
    """ERM, with the weights averaged while the validation loss stays low (Cha et al., 2021)."""

    swad_converge: PositiveInt = hparam(3, "The average opens at a loss that is the least of this many")
    swad_tolerance: PositiveInt = hparam(6, "It closes after this many high losses in a row")
    swad_tolerance_ratio: NonNegativeFloat = hparam(0.3, "The share by which a high loss exceeds the first")

    is_for_hosts = False

    @model_validator(mode="after")
    def _check_window(self) -> SWAD:
        if self.swad_tolerance <= self.swad_converge:
            raise ValueError("swad_tolerance must be above swad_converge")
        if self.weight_average:
            raise ValueError("SWAD keeps its own average, so weight_average must be false")
        if self.first_perturbed(sys.maxsize):
            raise ValueError("SWAD's average may close before sharpness_start is reached, so that must be 0")
        return self

    def build(self, task: Task, host: Host | None = None) -> Classifier:
        from asgdro_plugin.algorithms.methods.loss_valley import LossValley, Window

        method = super().build(task, host)
        method.valley = LossValley(Window(self.swad_converge, self.swad_tolerance, self.swad_tolerance_ratio))
        return method

    def schedule(self, usual: Schedule) -> Schedule:
        """Only the last model is the average."""
        looks = sum(map(usual.saves_after, range(usual.steps)))
        if looks < self.swad_converge + self.swad_tolerance:
            warn_once(
                f"SWAD sees only {looks} validation losses, too few for its window. Lower --checkpoint_freq."
            )
        return replace(super().schedule(usual), first_scored=usual.steps - 1)

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        result = super().learn(method, inputs, targets, groups)
        _valley_of(method).follow(method.network)
        return result

    def review(self, method: Method, data: GroupedData, outputs_of: OutputsOf) -> None:
        """Each validation split counts alike, whatever its size."""
        losses = []
        for name, split in data.with_role(Role.VALIDATION).items():
            labelled, is_known = split.labelled()
            outputs, targets = outputs_of(name)[is_known], labelled.targets
            each = self.losses(
                cast("Classifier", method), outputs.to(method.device), targets.to(method.device)
            )
            losses.append(each.mean().item())
        _valley_of(method).end_stretch(method.step, fmean(losses))

    def stages(self, method: Method, data: GroupedData, schedule: Schedule, seed: int) -> Iterator[Stage]:
        from asgdro_plugin.algorithms.methods.running_statistics import measure_statistics_again

        if not data.with_role(Role.VALIDATION):
            raise UserError("SWAD chooses what it averages on validation data, and there is none. Add some.")
        yield from super().stages(method, data, schedule, seed)
        classifier = cast("Classifier", method)
        _valley_of(method).settle(classifier.network)
        measure_statistics_again(classifier, data.train, self.build_sampler(data, seed), seed)


def _valley_of(method: Method) -> LossValley:
    return cast("LossValley", method.valley)
