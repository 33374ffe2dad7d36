"""Deep CORAL (Sun and Saenko, 2016): the environments' features should agree in mean and covariance."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat

from asgdro_plugin.algorithms.base.environments import AcrossEnvironments, mean_of
from asgdro_plugin.config.distributions import power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.core.step import StepResult


class CORAL(AcrossEnvironments):
    """Makes the environments' features agree in mean and covariance (Sun and Saenko, 2016)."""

    mmd_gamma: NonNegativeFloat = hparam(power_of_ten(1.0, -1, 1), "The weight of the differences")

    penalises_features = True

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        import torch

        parts = self.rows_by_environment(method, groups)

        def objective() -> Tensor:
            features, outputs = method.features_and_outputs(inputs, self.environments_in(method, groups))
            losses = self.losses(method, outputs, targets)
            samples = (features[rows].float() for rows in parts)
            moments = [(sample.mean(0), sample.T.cov()) for sample in samples if len(sample) > 1]
            gaps = [
                (mean - other_mean).square().mean() + (covariance - other_covariance).square().mean()
                for (mean, covariance), (other_mean, other_covariance) in combinations(moments, 2)
            ]
            mean_loss = torch.stack([losses[rows].mean() for rows in parts]).mean()
            return mean_loss + self.mmd_gamma * mean_of(gaps)

        return self.descend(method, objective, groups)
