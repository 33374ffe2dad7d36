"""The move from θ to θ + ε, and back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asgdro_plugin.core.tensors import Backup, at_least_float32, positions_by_kind, scale_, total_norm

NORM_FLOOR = 1e-12


class Ascent:
    """``ε = ρ θ² g / (‖θ g‖ + 1e-12)``, or ``ρ g / (‖g‖ + 1e-12)`` when not adaptive.

    It is computed in float32 or wider, in the gradients' own storage, which it uses up.
    """

    @torch.no_grad()
    def __init__(self, parameters: Sequence[Tensor], *, adaptive: bool, loss_scale: Tensor | None) -> None:
        self._adaptive = adaptive
        self._parameters = [parameter for parameter in parameters if parameter.grad is not None]
        self._directions = [
            gradient.to_dense().to(at_least_float32(gradient.dtype))
            for parameter in parameters
            if (gradient := parameter.grad) is not None
        ]
        if loss_scale is not None:
            scale_(self._directions, loss_scale.reciprocal())
        if adaptive:
            for thetas, directions in self._kinds():
                torch._foreach_mul_(directions, thetas)
        self.norm = total_norm(self._directions)

    @torch.no_grad()
    def climb(self, rho: float) -> None:
        scale_(self._directions, rho / (self.norm + NORM_FLOOR))
        for thetas, directions in self._kinds():
            if self._adaptive:
                torch._foreach_addcmul_(thetas, directions, thetas)
            else:
                torch._foreach_add_(thetas, directions)
        # An autocast block around the whole step would go on using its casts of the old θ.
        torch.clear_autocast_cache()

    def _kinds(self) -> list[tuple[list[Tensor], list[Tensor]]]:
        return [
            ([self._parameters[i] for i in positions], [self._directions[i] for i in positions])
            for positions in positions_by_kind(self._parameters)
        ]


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
