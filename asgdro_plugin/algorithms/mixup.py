"""Mixup between environments (Yan et al., 2020), which ASGDRO's paper calls DomainMix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from asgdro_plugin.algorithms.base.environments import AcrossEnvironments
from asgdro_plugin.config.distributions import fixed, power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.core.step import StepResult


class Mixup(AcrossEnvironments):
    """Trains on mixtures of examples from two environments (Yan et al., 2020)."""

    mixup_alpha: PositiveFloat = hparam(
        power_of_ten(0.2, -1, 1), "Each pair's share is drawn from Beta(α, α)"
    )

    defaults = fixed(environments="groups")

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """One step on mixtures of each environment with the next, in a random ring."""
        import torch

        parts = self.rows_by_environment(method, groups)
        ring = [parts[i] for i in torch.randperm(len(parts))]
        pairs = [
            torch.stack([a[: len(b)], b[: len(a)]]) for a, b in zip(ring, ring[1:] + ring[:1], strict=True)
        ]
        sizes = [pair.shape[1] for pair in pairs]
        beta = torch.distributions.Beta(self.mixup_alpha, self.mixup_alpha)
        shares = torch.cat([beta.sample().expand(size) for size in sizes]).to(targets.device)
        rows, partners = torch.cat(pairs, dim=1)
        pair_of = torch.repeat_interleave(torch.tensor(sizes))

        def objective() -> Tensor:
            calls = method.normalised_apart(pair_of) or [torch.arange(len(rows))]
            outputs = torch.cat(
                [method.mixed_outputs(inputs, rows[i], partners[i], shares[i]) for i in calls]
            )
            row_losses = self.losses(method, outputs, targets[rows])
            partner_losses = self.losses(method, outputs, targets[partners])
            losses = shares * row_losses + (1 - shares) * partner_losses
            return torch.stack([of_pair.mean() for of_pair in losses.split(sizes)]).mean()

        return self.descend(method, objective, groups)
