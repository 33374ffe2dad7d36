"""Mixup between environments (Yan et al., 2020), which ASGDRO's paper calls DomainMix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.hparams import fixed, hparam, power_of_ten
from asgdro_plugin.methods.algorithms.environments import AcrossEnvironments
from asgdro_plugin.methods.registry import register_algorithm

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.core.step import StepResult
    from asgdro_plugin.methods.classifier import Classifier


@register_algorithm
class Mixup(AcrossEnvironments):
    """Trains on mixtures of examples from two environments (Yan et al., 2020)."""

    mixup_alpha: PositiveFloat = hparam(
        power_of_ten(0.2, -1, 1), "Each pair's share is drawn from Beta(α, α)"
    )

    defaults = fixed(environments="groups")

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """The environments stand in a random ring, and each is mixed with the next."""
        import torch

        parts = self.rows_by_environment(method, groups)
        ring = [parts[i] for i in torch.randperm(len(parts))]
        pairs = [
            torch.stack([a[: len(b)], b[: len(a)]]) for a, b in zip(ring, ring[1:] + ring[:1], strict=True)
        ]
        beta, sizes = (
            torch.distributions.Beta(self.mixup_alpha, self.mixup_alpha),
            [p.shape[1] for p in pairs],
        )
        shares = torch.cat([beta.sample().expand(size) for size in sizes]).to(targets.device)
        rows, partners = torch.cat(pairs, dim=1)
        pair_of = torch.repeat_interleave(torch.tensor(sizes))

        def objective() -> Tensor:
            calls = method.normalised_apart(pair_of) or [torch.arange(len(rows))]
            outputs = torch.cat(
                [method.mixed_outputs(inputs, rows[i], partners[i], shares[i]) for i in calls]
            )
            own, others = (self.losses(method, outputs, targets[each]) for each in (rows, partners))
            losses = shares * own + (1 - shares) * others
            return torch.stack([of_pair.mean() for of_pair in losses.split(sizes)]).mean()

        return self.descend(method, objective, groups)
