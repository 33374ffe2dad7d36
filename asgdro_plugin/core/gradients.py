"""Reading, clipping and summing the gradients that ``backward`` leaves on parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asgdro_plugin.core.tensors import scale_, total_norm


def clear_gradients(optimizer: torch.optim.Optimizer, others: Sequence[Tensor]) -> None:
    for parameters in (*(group["params"] for group in optimizer.param_groups), others):
        for parameter in parameters:
            parameter.grad = None


def gradient_values(parameters: Sequence[Tensor]) -> list[Tensor]:
    """The gradients as dense tensors that may be scaled in place."""
    values = []
    for parameter in parameters:
        if parameter.grad is None:
            continue
        if parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
            values.append(parameter.grad._values())
        else:
            values.append(parameter.grad)
    return values


def gradient_norm(parameters: Sequence[Tensor]) -> Tensor:
    return total_norm(gradient_values(parameters))


def clip_gradients(parameters: Sequence[Tensor], norm: Tensor, max_norm: float) -> None:
    """Clip as ``torch.nn.utils.clip_grad_norm_`` does, given the norm."""
    scale_(gradient_values(parameters), (max_norm / (norm + 1e-6)).clamp(max=1))


class WeightedGradientSum:
    """``Σ exp(a_k) · g_k / exp(log_total)``, taking one group's gradient g_k at a time.

    The sum is kept relative to the largest a_k so far, so nothing overflows, and its memory does
    not depend on the number of groups.
    """

    def __init__(self, parameters: Sequence[Tensor], like: Tensor) -> None:
        self._parameters = parameters
        self._sums: dict[Tensor, Tensor] = {}
        self._largest = like.new_full((), torch.finfo(like.dtype).min)

    def take(self, log_weight: Tensor) -> None:
        """Move the parameters' gradients into the sum, with weight ``exp(log_weight)``."""
        largest = torch.maximum(self._largest, log_weight)
        scale_(list(self._sums.values()), (self._largest - largest).exp())
        scale_(gradient_values(self._parameters), (log_weight - largest).exp())
        self._largest = largest
        sums, terms = [], []
        for parameter in self._parameters:
            if parameter.grad is None:
                continue
            if parameter in self._sums:
                sums.append(self._sums[parameter])
                terms.append(parameter.grad)
            else:
                self._sums[parameter] = parameter.grad
            parameter.grad = None
        if sums:
            torch._foreach_add_(sums, terms)

    def give_back(self, log_total: Tensor) -> None:
        """Leave the normalised sum on the parameters as their gradient."""
        for parameter, gradient in self._sums.items():
            parameter.grad = gradient
        scale_(gradient_values(self._parameters), (self._largest - log_total).exp())
