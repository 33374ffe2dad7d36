"""Fish (Shi et al., 2022): a step on each environment in turn, of which a share is kept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from asgdro_plugin.algorithms.base.environments import AcrossEnvironments
from asgdro_plugin.config.distributions import fixed, one_of
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.core.step import StepResult


class Fish(AcrossEnvironments):
    """Favours steps on which the environments' gradients agree (Shi et al., 2022)."""

    meta_lr: float = hparam(
        one_of(0.5, 0.05, 0.1, 0.5), "The share of the inner pass that is kept", gt=0, le=1
    )

    defaults = fixed(environments="groups")

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        from asgdro_plugin.algorithms.methods.classifier import rows_of

        # Running statistics move with the weights. Tied weights are listed once.
        state = [*method.network.parameters(), *method.network.buffers()]
        starts = {tensor: tensor.detach().clone() for tensor in state if tensor.is_floating_point()}
        results = [
            method.step_on_losses(rows_of(inputs, rows), targets[rows], 0 * groups[rows])
            for rows in self.rows_by_environment(method, groups)
        ]
        for tensor, start in starts.items():
            tensor.detach().lerp_(start, 1 - self.meta_lr)
        return next((result for result in results if result.skipped), results[-1])
