"""Grad-CAM (Selvaraju et al., ICCV 2017), for convolutional networks and vision transformers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from asgdro_plugin.analysis.feature_maps import FeatureMap, maps_of
from asgdro_plugin.errors import UserError, closest
from asgdro_plugin.models.modes import measuring


def grad_cam(
    model: nn.Module, images: Tensor, classes: Tensor | Sequence[int], layer: str | nn.Module | None = None
) -> Tensor:
    """``ReLU(Σ_c mean(∂logit / ∂A_c) · A_c)`` for each image, where A is a layer's output.

    The model runs in eval mode, may be frozen, and is left as it was.

    Args:
        model: Maps images to logits.
        images: Shape ``(N, C, H, W)``, as the model takes them.
        classes: For each image, the class whose logit is explained.
        layer: A module, or the end of its name. Without it, the last that has several positions and
            reaches the logits through them. A transformer's class and register tokens are dropped.

    Returns:
        Shape ``(N, h, w)``, at the layer's resolution. Each map's largest value is 1, or it is all 0.
    """
    images, classes = torch.as_tensor(images), torch.as_tensor(classes).flatten().tolist()
    if images.ndim != 4 or not 0 < len(images) == len(classes):
        raise UserError(
            f"Got images of shape {tuple(images.shape)} and {len(classes)} classes. "
            "Pass a batch of shape (N, C, H, W), and one class for each image."
        )
    maps = []
    with measuring(model):
        chosen = default_layer(model, images[:1]) if layer is None else _named(model, layer)
        for image, label in zip(images.split(1), classes, strict=True):
            features = _last_of(maps_of(model, image, label, chosen))
            heat = (features.gradient.mean((1, 2), keepdim=True) * features.activation).sum(0).relu()
            maps.append(heat / heat.max().clamp(min=torch.finfo(heat.dtype).tiny))
    if not all(heat.isfinite().all() for heat in maps):
        raise UserError("The model's gradient is not finite. Look for NaN in the weights and the images.")
    return torch.stack(maps)


def default_layer(model: nn.Module, image: Tensor) -> nn.Module:
    """Among a transformer's layers only norms and whole blocks count: the others see one branch."""
    with measuring(model):
        found = [each for each in maps_of(model, image, None, None) if not each.only_other_tokens_matter]
    found = [each for each in found if not each.is_of_tokens or _has_norm(each.layer)]
    if not found:
        raise UserError(
            "No layer of the model has several positions that reach the logits, so there is nothing to map. "
            "Grad-CAM needs a convolutional network or a vision transformer."
        )
    return ([features for features in found if features.gradient.any()] or found)[-1].layer


def _has_norm(layer: nn.Module) -> bool:
    return any("Norm" in type(part).__name__ for part in layer.modules())


def _named(model: nn.Module, layer: str | nn.Module) -> nn.Module:
    layers: dict[str, nn.Module] = dict(model.named_modules())
    if isinstance(layer, nn.Module):
        if layer not in layers.values():
            raise UserError("layer is not a part of the model. Pass one of model.modules(), or its name.")
        return layer
    names = [layer] if layer in layers else [name for name in layers if name.endswith(f".{layer}")]
    if len(names) > 1:
        raise UserError(f"{len(names)} layers end in {layer!r}. Give more of the name, such as {names[-1]}.")
    if not names:
        guess = closest(layer, {".".join(name.split(".")[-layer.count(".") - 1 :]) for name in layers})
        hint = f"Did you mean {guess!r}?" if guess else f"Its last layers are {', '.join(list(layers)[-8:])}."
        raise UserError(f"The model has no layer {layer!r}. {hint}")
    return layers[names[0]]


def _last_of(own: list[FeatureMap]) -> FeatureMap:
    if not own:
        raise UserError("No grid of positions in that layer reaches the logits. Choose an earlier layer.")
    if own[-1].only_other_tokens_matter:
        raise UserError(
            "After that layer the model reads only the class token, so every patch's gradient is 0. "
            "Choose an earlier layer, such as the last block's first norm, or none."
        )
    return own[-1]
