"""Two small data sets made from the 1,797 digits that scikit-learn ships (Alpaydin and Kaynak, UCI)."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from asgdro_plugin.data.domain_splits import Domains, split_domains
from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData, Sources, TensorSource
from asgdro_plugin.data.spec import DataRequest, DatasetSpec

# For train, val and test: the size, and how often the colour agrees with the class.
COLORED_SPLITS = ((1000, 0.95), (400, 0.5), (397, 0.5))
CLASSES = ("0-4", "5-9")
COLOURS = ("red", "green")
DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
ROTATED_SHAPE = (3, 28, 28)


def _shuffled_digits() -> tuple[Tensor, Tensor]:
    """Images in [0, 1] of shape (N, 1, 8, 8), and their digits. The order is the same in every run."""
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    return torch.tensor(digits.images[order] / 16).float()[:, None], torch.tensor(digits.target[order]).long()


def load_colored(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    """ColoredDigits: low digits against high ones, with a colour that gives the class away in training."""
    images, digits = _shuffled_digits()
    classes = (digits >= 5).long()
    colours = classes.clone()
    splits = np.repeat(range(len(COLORED_SPLITS)), [size for size, _ in COLORED_SPLITS])
    for split, (_, agreement) in enumerate(COLORED_SPLITS):
        for label in (0, 1):
            members = np.flatnonzero((splits == split) & (classes.numpy() == label))
            colours[members[round(agreement * len(members)) :]] = 1 - label
    images = images * F.one_hot(colours, 3)[:, :, None, None]
    names = [f"{label}, {colour}" for label in CLASSES for colour in COLOURS]
    return with_fixed_splits(images, classes, 2 * classes + colours, splits, CLASSES, names, (0, 1, 0, 1))


def rotated_digits(spec: DatasetSpec) -> list[tuple[Tensor, Tensor]]:
    """DebugDigits: images and digits for each environment, whose name is its angle in degrees."""
    angles = spec.environments or ()
    images, digits = _shuffled_digits()
    images = F.interpolate(images, ROTATED_SHAPE[1:], mode="bilinear").expand(-1, *ROTATED_SHAPE)
    return [
        (rotate(images[i :: len(angles)], int(angle), InterpolationMode.BILINEAR), digits[i :: len(angles)])
        for i, angle in enumerate(angles)
    ]


def load_rotated(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    images, digits = zip(*rotated_digits(spec), strict=True)
    sources = Sources.in_memory(TensorSource(torch.cat(images)))
    environment_of = torch.cat([torch.full_like(part, i) for i, part in enumerate(digits)])
    domains = Domains(spec.environments or (), DIGIT_NAMES, sources, torch.cat(digits), environment_of)
    data = split_domains(domains, request)
    # Rotating rounds differently from machine to machine, and all of them have the same data.
    return replace(data, listing=data.listing._replace(source=TensorSource(torch.tensor(data.listing.rows))))
