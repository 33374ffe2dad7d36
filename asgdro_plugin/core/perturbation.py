"""The move from θ to θ + ε, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asgdro_plugin.core.tensors import Backup, at_least_float32, positions_by_kind, scale_, total_norm

NORM_FLOOR = 1e-12
ROUNDING_LIMIT = 0.1
"""The largest error that half-precision weights may add to ε, as a share of its length."""


class Ascent:
    """``ε = ρ θ² g / (‖θ g‖ + 1e-12)``, or ``ρ g / (‖g‖ + 1e-12)`` when not adaptive.

    ``directions`` is g, in float32 or wider. Where it may be used up, ε needs no memory of its own.
    """

    @torch.no_grad()
    def __init__(
        self, parameters: Sequence[Tensor], directions: Sequence[Tensor], *, adaptive: bool, use_up: bool
    ) -> None:
        self._adaptive = adaptive
        self._kinds = []
        for positions in positions_by_kind(parameters):
            thetas, own = [parameters[i] for i in positions], [directions[i] for i in positions]
            if not use_up:
                own = list(torch._foreach_mul(own, thetas) if adaptive else torch._foreach_mul(own, 1))
            elif adaptive:
                torch._foreach_mul_(own, thetas)
            self._kinds.append((thetas, own))
        self.norm = total_norm([direction for _, own in self._kinds for direction in own])

    @classmethod
    def along_gradients(
        cls, parameters: Sequence[Tensor], *, adaptive: bool, loss_scale: Tensor | None
    ) -> "Ascent":
        directions = [
            gradient.to_dense().to(at_least_float32(gradient.dtype))
            for parameter in parameters
            if (gradient := parameter.grad) is not None
        ]
        if loss_scale is not None:
            scale_(directions, loss_scale.reciprocal())
        return cls([p for p in parameters if p.grad is not None], directions, adaptive=adaptive, use_up=True)

    @torch.no_grad()
    def climb(self, rho: float, descent: float | None = None) -> None:
        """``descent`` is the rate of a step down along the same direction."""
        length = rho / (self.norm + NORM_FLOOR)
        if descent:
            length -= descent
        if any(thetas[0].dtype != directions[0].dtype for thetas, directions in self._kinds):
            self._check_rounding(length)
        for thetas, directions in self._kinds:
            # On a CPU a number costs no wait and saves a pass, but half precision could not hold it.
            is_number = length.is_cpu and thetas[0].dtype == directions[0].dtype
            factor = length.item() if is_number else 1
            if not is_number:
                scale_(directions, length)
            if self._adaptive:
                torch._foreach_addcmul_(thetas, directions, thetas, value=factor)
            else:
                torch._foreach_add_(thetas, directions, alpha=factor)
        # An autocast block around the whole step would go on using its casts of the old θ.
        torch.clear_autocast_cache()

    def _check_rounding(self, length: Tensor) -> None:
        """ε is spread over all weights, so in most models each share is below half precision's spacing."""
        sizes, errors = [], []
        for thetas, directions in self._kinds:
            for theta, direction in zip(thetas, directions, strict=True):
                move = length.to(theta.device) * direction * (theta if self._adaptive else 1)
                exact = theta + move
                sizes.append(move.norm())
                errors.append((exact.to(theta.dtype) - exact).norm())
        share = float(total_norm(errors) / total_norm(sizes))
        if share > ROUNDING_LIMIT:
            narrow = {str(thetas[0].dtype) for thetas, own in self._kinds if thetas[0].dtype != own[0].dtype}
            raise ValueError(
                f"Trained weights are held in {' and '.join(sorted(narrow))}, whose rounding changes the "
                f"perturbation by {share:.0%}. Hold them in float32, as with model.float(), and put "
                "torch.autocast inside the loss function."
            )


class Origin:
    """θ as a step found it. Subtracting ε again would not give it back bit for bit."""

    def __init__(self) -> None:
        self._backup = Backup()
        self._saved = False

    def save(self, parameters: Sequence[Tensor]) -> None:
        if not self._saved:
            self._backup.save(parameters)
            self._saved = True

    def restore(self) -> None:
        if self._saved:
            self._backup.restore()
            torch.clear_autocast_cache()

    def forget(self) -> None:
        self._saved = False
