"""Image preprocessing, by the name that a run's checkpoints record."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision import transforms

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CELEBA_WIDTH = 178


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


def _resize(size: int, augment: bool) -> list[Any]:
    return _normalised(transforms.Resize((size, size)))


def _centre_crop(size: int, augment: bool) -> list[Any]:
    enlarged = size * 256 // 224
    return _normalised(transforms.Resize((enlarged, enlarged)), transforms.CenterCrop(size))


def _celeba(size: int, augment: bool) -> list[Any]:
    return [transforms.CenterCrop(CELEBA_WIDTH), *_resize(size, augment)]


def _rxrx1(size: int, augment: bool) -> list[Any]:
    turns = [_quarter_turn, transforms.RandomHorizontalFlip()] if augment else []
    return [transforms.Resize((size, size)), transforms.ToTensor(), *turns, _standardised]


def _quarter_turn(image: Tensor) -> Tensor:
    return image.rot90(int(torch.randint(4, ())), dims=(1, 2))


def _standardised(image: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(image, dim=(1, 2), keepdim=True)
    return (image - mean) / torch.where(deviation == 0, 1, deviation)


def _own(size: int, augment: bool) -> list[Any]:
    """No flips or colour changes: in a user's data they may change the class."""
    return (
        _normalised(transforms.RandomResizedCrop(size, scale=(0.7, 1.0)))
        if augment
        else _resize(size, augment)
    )


def _unit(size: int, augment: bool) -> list[Any]:
    """Like the data sets that are held in memory: values in [0, 1]."""
    return [transforms.Resize((size, size)), transforms.ToTensor()]


_STEPS: dict[str, Callable[[int, bool], list[Any]]] = {
    "domainbed": _domainbed,
    "resize": _resize,
    "centre_crop": _centre_crop,
    "celebA": _celeba,
    "rxrx1": _rxrx1,
    "own": _own,
    "unit": _unit,
}


def image_transform(name: str, size: int, *, augment: bool) -> Any:
    return transforms.Compose(_STEPS[name](size, augment))
