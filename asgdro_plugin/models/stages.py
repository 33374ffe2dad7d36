"""The few layers whose outputs stand for an image network, from its first features to its last."""

from torch import nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.blocks import LISTS

RESNET_STAGES = ("maxpool", "layer1", "layer2", "layer3", "layer4")
MOST_STAGES = 5


def stage_names(network: nn.Module, head: nn.Module) -> list[str]:
    """A ResNet's stem and stages, those that timm states, or else the layers of the largest list."""
    layers = dict(network.named_modules())
    for name, layer in layers.items():
        if all(hasattr(layer, stage) for stage in RESNET_STAGES):
            return [f"{name}.{stage}" for stage in RESNET_STAGES]
        if isinstance(stated := getattr(layer, "feature_info", None), list) and stated:
            return _thinned([f"{name}.{each['module']}".rstrip(".") for each in stated])

    def weighs(name: str) -> int:
        return 0 if head in layers[name].modules() else sum(p.numel() for p in layers[name].parameters())

    lists = [
        [f"{name}.{own}" for own, _ in layer.named_children() if weighs(f"{name}.{own}")]
        for name, layer in layers.items()
        if name and isinstance(layer, LISTS)
    ]
    largest = max(lists, key=lambda names: sum(map(weighs, names)), default=[])
    return _thinned(largest or _own_layers(network, head))


def _own_layers(network: nn.Module, head: nn.Module) -> list[str]:
    """For a network that lists none."""
    names = [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not head
    ]
    if not names:
        raise UserError("This network has no layer before its head. Choose a deeper backbone.")
    return names


def _thinned(names: list[str]) -> list[str]:
    """Of many, the one that ends each quarter."""
    if len(names) <= MOST_STAGES:
        return names
    return [names[quarter * len(names) // 4 - 1] for quarter in (1, 2, 3, 4)]
