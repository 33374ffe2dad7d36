"""V-REx (Krueger et al., 2021): the environments' mean risk, plus their variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, NonNegativeInt

from asgdro_plugin.algorithms.base.environments import A_TENTH, AcrossEnvironments
from asgdro_plugin.config.distributions import power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.core.step import StepResult


class VREx(AcrossEnvironments):
    """The environments' mean loss, plus the variance between them (Krueger et al., 2021)."""

    vrex_lambda: NonNegativeFloat = hparam(power_of_ten(10.0, -1, 5), "The weight of the variance, after 1")
    vrex_penalty_anneal_iters: NonNegativeInt | None = hparam(None, "The step at which it takes that weight")
    vrex_penalty_anneal_share: float = hparam(
        A_TENTH, "Otherwise, that step as a share of the run", ge=0, lt=1
    )

    penalties = ("vrex",)

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        import torch

        weight = self.vrex_lambda if self.has_begun("vrex", method) else 1.0

        def objective() -> Tensor:
            outputs = method.training_outputs(inputs, self.environments_in(method, groups))
            losses = self.losses(method, outputs, targets)
            risks = torch.stack([losses[rows].mean() for rows in self.rows_by_environment(method, groups)])
            return risks.mean() + weight * risks.var(correction=0)

        return self.descend(method, objective, groups)
