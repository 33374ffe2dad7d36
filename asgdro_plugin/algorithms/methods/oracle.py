"""MIRO's oracle: the network as it began, and how far each stage's features have moved from it."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.algorithms.methods.classifier import last_layer_of
from asgdro_plugin.core.tensors import at_least_float32
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.stages import stage_names

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5


class Oracle(nn.Module):
    is_for_training_alone = True

    def __init__(self, network: nn.Module, input_shape: Sequence[int]) -> None:
        super().__init__()
        self.stages = stage_names(network, head=last_layer_of(network))
        self.pretrained = deepcopy(network).requires_grad_(False)
        raw = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        blank = next(network.parameters()).new_zeros(2, *input_shape)
        formats = {getattr(layer, "output_fmt", None) for layer in network.modules()}  # As timm states them
        self.raw_variances = nn.ParameterList(
            blank.new_full(_one_for_each_channel(features, "NHWC" in formats), raw)
            for features in self._expected(blank)
        )

    def forward(self, network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
        """The network's outputs, and each example's Gaussian loss for the oracle's features given its own."""
        outputs, features = self._with_features(network, images)
        terms = []
        for own, expected, raw in zip(features, self._expected(images), self.raw_variances, strict=True):
            variance = F.softplus(raw) + LEAST_VARIANCE
            gap = (own - expected).to(at_least_float32(own.dtype))
            terms.append((gap.square() / variance + variance.log()).reshape(len(images), -1).mean(1) / 2)
        return outputs, torch.stack(terms).sum(0)

    @torch.no_grad()
    def _expected(self, images: Tensor) -> list[Tensor]:
        with evaluating(self.pretrained):
            return self._with_features(self.pretrained, images)[1]

    def _with_features(self, network: nn.Module, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        seen: dict[str, Tensor] = {}

        def keep(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
            seen[name] = output if isinstance(output, Tensor) else output[0]

        with ExitStack() as hooks:
            for name in self.stages:
                hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(keep, name)))
            outputs = network(images)
        return outputs, list(seen.values())


def _one_for_each_channel(features: Tensor, are_last: bool) -> tuple[int, ...]:
    """Tokens have their channels last, and most maps first."""
    return (features.shape[1], 1, 1) if features.ndim == 4 and not are_last else (features.shape[-1],)
