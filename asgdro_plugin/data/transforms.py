"""Image preprocessing, by the name that a run's checkpoints record."""

from collections.abc import Callable
from typing import Any

from torchvision import transforms

from asgdro_plugin.data.images import Transform

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def _normalised(*steps: Any) -> list[Any]:
    return [*steps, transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]


def _domainbed(size: int, augment: bool) -> list[Any]:
    if not augment:
        return _normalised(transforms.Resize((size, size)))
    return _normalised(
        transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.3),
        transforms.RandomGrayscale(),
    )


_STEPS: dict[str, Callable[[int, bool], list[Any]]] = {"domainbed": _domainbed}


def image_transform(name: str, size: int, *, augment: bool) -> Transform:
    transform: Transform = transforms.Compose(_STEPS[name](size, augment))
    return transform
