"""Image preprocessing, by the name that a run's checkpoints record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from asgdro_plugin.models.options import IMAGENET_MEAN, IMAGENET_STD

CELEBA_WIDTH = 178
AUGMENTED = ("domainbed", "own", "own_pad", "own_crop", "rxrx1")
BICUBIC = transforms.InterpolationMode.BICUBIC


@dataclass(frozen=True)
class Padded:
    """The whole picture in its own shape, centred on a square."""

    size: int
    fill = tuple(round(255 * channel) for channel in IMAGENET_MEAN)
    interpolation = BICUBIC

    def __call__(self, picture: Image.Image) -> Image.Image:
        width, height = (max(1, round(side * self.size / max(picture.size))) for side in picture.size)
        square = Image.new("RGB", (self.size, self.size), self.fill)
        scaled = picture.resize((width, height), Image.Resampling.BICUBIC)
        square.paste(scaled, ((self.size - width) // 2, (self.size - height) // 2))
        return square


def image_transform(name: str, size: int, *, augment: bool) -> Any:
    resize, crop = transforms.Resize((size, size)), transforms.RandomResizedCrop(size, scale=(0.7, 1.0))
    flip, enlarged = transforms.RandomHorizontalFlip(), size * 256 // 224
    jitter = transforms.ColorJitter(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.3)
    normalised = [transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    zoom = [transforms.RandomResizedCrop(size, scale=(0.7, 1.0), ratio=(1, 1))] if augment else []
    steps = {
        "domainbed": ([crop, flip, jitter, transforms.RandomGrayscale()] if augment else [resize])
        + normalised,
        "own": [crop if augment else resize, *normalised],  # A flip or a colour might change a user's class.
        "own_pad": [Padded(size), *zoom, *normalised],
        "own_crop": [transforms.Resize(size, BICUBIC), *(zoom or [transforms.CenterCrop(size)]), *normalised],
        "resize": [resize, *normalised],
        "centre_crop": [transforms.Resize((enlarged, enlarged)), transforms.CenterCrop(size), *normalised],
        "celebA": [transforms.CenterCrop(CELEBA_WIDTH), resize, *normalised],
        "rxrx1": [resize, transforms.ToTensor(), *([_quarter_turn, flip] if augment else []), _standardised],
        "unit": [resize, transforms.ToTensor()],  # Like the data sets that are held in memory.
    }
    return transforms.Compose(steps[name])


def fixed_start_and_rest(transform: Any) -> tuple[Callable[[Image.Image], Image.Image], Any]:
    """The start gives the same picture every time, mostly a smaller one, so that is the one to keep."""
    steps = transform.transforms
    cut = next(
        i
        for i, step in enumerate(steps)
        if not isinstance(step, transforms.Resize | transforms.CenterCrop | Padded)
    )
    return transforms.Compose(steps[:cut]), transforms.Compose(steps[cut:])


def _quarter_turn(image: Tensor) -> Tensor:
    return image.rot90(int(torch.randint(4, ())), dims=(1, 2))


def _standardised(image: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(image, dim=(1, 2), keepdim=True)
    return (image - mean) / torch.where(deviation == 0, 1, deviation)
