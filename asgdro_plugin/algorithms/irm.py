"""IRM (Arjovsky et al., 2019), and IB-IRM (Ahuja et al., 2021), which adds an information bottleneck."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt

from asgdro_plugin.algorithms.base.environments import A_TENTH, AcrossEnvironments, mean_of
from asgdro_plugin.config.distributions import Space, power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.data.spec import DatasetSpec

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.core.step import StepResult


class IRM(AcrossEnvironments):
    """Seeks features on which one classifier is best in every environment (Arjovsky et al., 2019)."""

    irm_lambda: NonNegativeFloat = hparam(power_of_ten(100.0, -1, 5), "The weight of IRM's penalty, after 1")
    irm_penalty_anneal_iters: NonNegativeInt | None = hparam(None, "The step at which it takes that weight")
    irm_penalty_anneal_share: float = hparam(
        A_TENTH, "Otherwise, that step as a share of the run", ge=0, lt=1
    )

    penalties: ClassVar[tuple[str, ...]] = ("irm",)

    @classmethod
    def suited_to(cls, dataset: DatasetSpec) -> Space:
        """On fixed splits, DomainBed's weights drive a small network to one answer for all."""
        milder = {"irm_lambda": power_of_ten(10.0, -1, 5), "ib_lambda": power_of_ten(1.0, -1, 5)}
        own = {} if dataset.environments else {n: choice for n, choice in milder.items() if n in cls.names()}
        return {**super().suited_to(dataset), **own}

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        weight = self.irm_lambda if self.has_begun("irm", method) else 1.0

        def objective() -> Tensor:
            outputs = method.training_outputs(inputs, self.environments_in(method, groups))
            return self.penalised_risk(method, outputs, targets, groups, weight)

        return self.descend(method, objective, groups)

    def penalised_risk(
        self, method: Classifier, outputs: Tensor, targets: Tensor, groups: Tensor, weight: float
    ) -> Tensor:
        """The slope of an environment's risk in a scale on the outputs, squared, should be 0.

        The product of two halves' slopes estimates that square without bias.
        """
        import torch

        scales = outputs.new_ones(len(outputs), 1, requires_grad=True)
        losses = self.losses(method, outputs * scales, targets)
        (slopes,) = torch.autograd.grad(losses.sum(), scales, create_graph=True)
        parts = self.rows_by_environment(method, groups)
        squares = [slopes[rows[::2]].mean() * slopes[rows[1::2]].mean() for rows in parts if len(rows) > 1]
        return torch.stack([losses[rows].mean() for rows in parts]).mean() + weight * mean_of(squares)


class IB_IRM(IRM):
    """IRM, with a penalty on the features' variance (Ahuja et al., 2021)."""

    ib_lambda: NonNegativeFloat = hparam(power_of_ten(100.0, -1, 5), "The weight of the features' variance")
    ib_penalty_anneal_iters: NonNegativeInt | None = hparam(None, "The step at which it takes that weight")
    ib_penalty_anneal_share: float = hparam(A_TENTH, "Otherwise, that step as a share of the run", ge=0, lt=1)

    penalties, penalises_features = ("irm", "ib"), True

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        irm_weight = self.irm_lambda if self.has_begun("irm", method) else 1.0
        ib_weight = self.ib_lambda * self.has_begun("ib", method)

        def objective() -> Tensor:
            features, outputs = method.features_and_outputs(inputs, self.environments_in(method, groups))
            parts = [rows for rows in self.rows_by_environment(method, groups) if len(rows) > 1]
            spread = mean_of([features[rows].float().var(0).mean() for rows in parts])
            return self.penalised_risk(method, outputs, targets, groups, irm_weight) + ib_weight * spread

        return self.descend(method, objective, groups)
