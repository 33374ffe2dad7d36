"""DomainBed's ColoredMNIST and RotatedMNIST. Each is the same in every run: what it draws under seed 0."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from asgdro_plugin.data.domain_splits import Domains, split_domains
from asgdro_plugin.data.grouped import GroupedData, Sources
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.benchmarks.digits import DIGIT_NAMES
from asgdro_plugin.datasets.benchmarks.mnist import LABEL_NOISE, ByteImages, read_mnist

COLOUR_FLIPS = (0.1, 0.2, 0.9)
Part = tuple[Tensor, Tensor]
"""A domain's images and labels."""


def load_colored(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    """Low digits against high ones, each in one of two channels, which hints at the class."""
    generator = torch.Generator().manual_seed(0)

    def flipped(bits: Tensor, probability: float) -> Tensor:
        return bits ^ (torch.rand(len(bits), generator=generator) < probability)

    parts = []
    for (images, digits), flips in zip(_dealt(spec, request, generator), COLOUR_FLIPS, strict=True):
        labels = flipped(digits < 5, LABEL_NOISE)
        channels = F.one_hot(flipped(labels, flips).long(), 2).to(images)
        parts.append((images * channels[:, :, None, None], labels.long()))
    return _split(parts, ("5-9", "0-4"), spec, request)


def load_rotated(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    """Each domain's name is its angle."""
    dealt = _dealt(spec, request, torch.Generator().manual_seed(0))
    parts = [
        (_rotated(images, int(angle)), digits)
        for (images, digits), angle in zip(dealt, spec.environments or (), strict=True)
    ]
    return _split(parts, DIGIT_NAMES, spec, request)


def _rotated(images: Tensor, angle: int) -> Tensor:
    turned = [Image.fromarray(each).rotate(angle, Image.Resampling.BILINEAR) for each in images[:, 0].numpy()]
    return torch.from_numpy(np.stack(list(map(np.asarray, turned))))[:, None]


def _dealt(spec: DatasetSpec, request: DataRequest, generator: torch.Generator) -> list[Part]:
    """MNIST's training and test images, shuffled together and dealt to the domains."""
    both = (read_mnist(spec, request, part) for part in ("train", "t10k"))
    images, digits = map(torch.cat, zip(*both, strict=True))
    order, count = torch.randperm(len(digits), generator=generator), len(spec.environments or ())
    return [(images[order[i::count]], digits[order[i::count]]) for i in range(count)]


def _split(parts: list[Part], classes: Sequence[str], spec: DatasetSpec, request: DataRequest) -> GroupedData:
    images, labels = map(torch.cat, zip(*parts, strict=True))
    environment_of = torch.repeat_interleave(torch.tensor([len(own) for _, own in parts]))
    sources = Sources.in_memory(ByteImages(images))
    return split_domains(Domains(spec.environments or (), classes, sources, labels, environment_of), request)
