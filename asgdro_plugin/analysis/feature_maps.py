"""The outputs of a model's layers that have a place in the image, with a logit's gradient for each."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError

MOST_OTHER_TOKENS = 8  # Class, distillation and register tokens, which come before the patches
Size = tuple[int, int]


class FeatureMap(NamedTuple):
    layer: nn.Module
    activation: Tensor
    """Shape (channels, height, width), as is the gradient's."""
    gradient: Tensor
    is_of_tokens: bool
    only_other_tokens_matter: bool


@dataclass(frozen=True)
class _Layout:
    size: Size
    channels_first: bool = False
    is_of_tokens: bool = False

    def as_map(self, output: Tensor) -> Tensor:
        if not self.channels_first:
            output = output.reshape(-1, output.shape[-1])[-self.size[0] * self.size[1] :].T
        return output.detach().reshape(-1, *self.size).float()


def maps_of(model: nn.Module, image: Tensor, label: int | None, only: nn.Module | None) -> list[FeatureMap]:
    """In the order of computing, for a batch of one image. Without a label, for a mix of all logits."""
    seen: list[tuple[nn.Module, Tensor, _Layout]] = []
    grids: list[Size] = []

    def note(layer: nn.Module, inputs: Any, output: Any) -> Any:
        first = output[0] if type(output) is tuple and output else output
        if not (isinstance(first, Tensor) and first.is_floating_point()):
            return None
        layout = _layout_of(layer, first, grids)
        if layout is None or only not in (None, layer):
            return None
        kept = first if first.requires_grad else first.detach().requires_grad_()
        seen.append((layer, kept, layout))
        passed_on = kept.clone()  # The next layer may work in place.
        return passed_on if first is output else (passed_on, *output[1:])

    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(note))
        score = _score(model(image.detach().clone()), label)
    if not (seen and score.requires_grad):
        return []
    gradients = torch.autograd.grad(score, [output for _, output, _ in seen], allow_unused=True)
    found = []
    for (layer, output, layout), gradient in zip(seen, gradients, strict=True):
        if gradient is not None:
            activation, slope = layout.as_map(output), layout.as_map(gradient)
            is_elsewhere = bool(gradient.any() and not slope.any())
            found.append(FeatureMap(layer, activation, slope, layout.is_of_tokens, is_elsewhere))
    return found


def _score(output: Any, label: int | None) -> Tensor:
    logits = getattr(output, "logits", output)
    if not (isinstance(logits, Tensor) and logits.ndim == 2):
        raise UserError("The model must return logits of shape (images, classes). Wrap it in one that does.")
    if label is None:
        return (logits[0] * torch.arange(1, logits.shape[1] + 1).to(logits).sqrt()).sum()
    if label not in range(logits.shape[1]):
        raise UserError(f"There is no class {label}. The model has classes 0 to {logits.shape[1] - 1}.")
    return logits[0, int(label)]


def _layout_of(layer: nn.Module, output: Tensor, grids: list[Size]) -> _Layout | None:
    """A shape alone cannot tell a map from an attention matrix. A map has the size of a convolution's."""
    if isinstance(layer, nn.Conv2d) and output.ndim == 4 and output[0, 0].numel() > 1:
        grids.append((output.shape[2], output.shape[3]))
    sizes = _with_halves(grids[-1]) if grids else []
    if output.ndim == 4 and len(output) == 1:
        _, first, second, third = output.shape
        if (second, third) in sizes:
            return _Layout((second, third), channels_first=True)
        if (first, second) in sizes and second * third > 1:
            return _Layout((first, second))
    if output.ndim == 3 and 1 in output.shape[:2]:
        for height, width in sizes:
            others = output.shape[0] * output.shape[1] - height * width
            if others == 0 or (0 < others <= MOST_OTHER_TOKENS and (height, width) == sizes[0]):
                return _Layout((height, width), is_of_tokens=True)
    return None


def _with_halves(size: Size) -> list[Size]:
    """Pooling and the merging of patches halve a grid, rounding either way."""
    (height, width), sizes = size, [size]
    while height * width > 1:
        sizes += [(-(-height // 2), -(-width // 2)), (height // 2, width // 2)]
        height, width = sizes[-2]
    return [(height, width) for height, width in sizes if height * width > 1]
