"""The last step's gradient, which stands in for the ascent pass."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from asgdro_plugin.core.tensors import at_least_float32


class GradientMomentum(nn.Module):
    """m, the last gradient, in float32 or wider. ε follows it.

    It is a module so that a host saves it with the model. A parameter is known by its place in the
    optimiser, as in the optimiser's own state, and one without a gradient loses its m.
    """

    def __init__(self) -> None:
        super().__init__()
        self._gradients: dict[int, Tensor] = {}

    def of(self, optimizer: torch.optim.Optimizer) -> tuple[list[Tensor], list[Tensor]]:
        """The trained parameters that have an m, and their m."""
        places = {p: place for p, place in _places(optimizer).items() if place in self._gradients}
        parameters = [parameter for parameter in places if parameter.requires_grad]
        # The model may have been moved or cast since m was made.
        kept = self._gradients
        return parameters, [kept[places[p]].to(p.device, at_least_float32(p.dtype)) for p in parameters]

    @torch.no_grad()
    def after(self, optimizer: torch.optim.Optimizer) -> dict[int, Tensor]:
        """The next m, for ``keep``. Take it before the optimiser steps, which may alter the gradients."""
        return {
            place: parameter.grad.to_dense().to(at_least_float32(parameter.dtype), copy=True)
            for parameter, place in _places(optimizer).items()
            if parameter.grad is not None
        }

    def keep(self, gradients: dict[int, Tensor]) -> None:
        self._gradients = gradients

    def get_extra_state(self) -> dict[int, Tensor]:
        return dict(self._gradients)

    def set_extra_state(self, state: Mapping[int, Tensor]) -> None:
        self._gradients = {place: gradient.clone() for place, gradient in state.items()}


def check_fits(state: Mapping[int, Tensor], optimizer: torch.optim.Optimizer) -> None:
    shapes = {place: parameter.shape for parameter, place in _places(optimizer).items()}
    if any(shapes.get(place) != gradient.shape for place, gradient in state.items()):
        raise ValueError(
            "The state's momentum does not fit this optimiser's parameters. Build the model and the "
            "optimiser as they were when the state was saved."
        )


def _places(optimizer: torch.optim.Optimizer) -> dict[Tensor, int]:
    parameters: Sequence[Tensor] = [p for group in optimizer.param_groups for p in group["params"]]
    return {parameter: place for place, parameter in enumerate(parameters)}
