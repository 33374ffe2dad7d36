"""CMNIST and H-CMNIST, coloured once from MNIST (LeCun, Cortes and Burges). Each is the same in every run."""

import gzip
import sys
import zlib
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData, Rows, Sources, TensorSource
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.benchmarks.jitter import Jittered
from asgdro_plugin.datasets.benchmarks.specs import MNIST_FILES, Boxes, Digits, locate
from asgdro_plugin.errors import UserError, first_line

LABEL_NOISE = 0.25
# For train, val and test: sixths of the images, and how often the colour flips.
CMNIST_SPLITS = ((3, 0.2), (1, 0.5), (2, 0.9))
BOX = 4
# Each test split of H-CMNIST: whether it has the colour, and whether it has the box.
TEST_BEDS = {
    "test": (True, True),
    "test_no_box": (True, False),
    "test_no_colour": (False, True),
    "test_shape_only": (False, False),
}


class ByteImages(TensorSource):
    """A quarter of the memory of floats."""

    def load(self, rows: Rows) -> Tensor:
        return super().load(rows) / 255


def _idx(path: Path) -> Tensor:
    file = path if path.exists() else path.with_name(f"{path.name}.gz")
    try:
        content = file.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return torch.tensor(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    except (EOFError, IndexError, OSError, ValueError, zlib.error) as error:
        raise UserError(f"{file} is no whole MNIST file ({first_line(error)}). Download it again.") from None


def read_mnist(spec: DatasetSpec, request: DataRequest, part: str) -> tuple[Tensor, Tensor]:
    try:
        root = locate(spec, request.data_dir)
    except UserError:
        if not (request.download and request.data_dir):
            raise
        root = _download(spec, request.data_dir)
    images, digits = (_idx(root / name) for name in MNIST_FILES[part])
    return images[:, None], digits.long()


def _download(spec: DatasetSpec, data_dir: Path) -> Path:
    from torchvision.datasets import MNIST

    try:
        with redirect_stdout(sys.stderr):
            MNIST(data_dir, download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot download MNIST ({first_line(error)}). Put its files in {data_dir}/MNIST/raw."
        ) from None
    return locate(spec, data_dir)


def _flipped(bits: Tensor, probability: float | Rows, draws: NDArray[np.float64]) -> Tensor:
    return bits ^ torch.from_numpy(draws < probability)


def _coloured(images: Tensor, colours: Tensor) -> Tensor:
    """Red for 0 and green for 1."""
    return images * F.one_hot(colours, 3).to(torch.uint8)[:, :, None, None]


def load_cmnist(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    images, digits = read_mnist(spec, request, "train")
    sixths, flip_rates = map(np.array, zip(*CMNIST_SPLITS, strict=True))
    split_of = np.searchsorted(sixths.cumsum() * len(digits) // 6, np.arange(len(digits)), side="right")
    draws = np.random.RandomState(0).rand(2 * len(digits))
    settings = Digits.of(request.hparams)
    in_turn = settings.cmnist_draw == "authors"  # An image's label, then its colour
    for_labels, for_colours = draws.reshape(-1, 2).T if in_turn else draws.reshape(2, -1)
    classes = _flipped((digits >= 5).long(), LABEL_NOISE, for_labels)
    colours = _flipped(classes, flip_rates[split_of], for_colours)
    sources, names = Sources.in_memory(ByteImages(_coloured(images, colours))), ("0-4", "5-9")
    if settings.digit_jitter and settings.data_augmentation:
        sources = sources._replace(augmented=Jittered(sources.plain, settings.digit_jitter))
    groups = [f"{name}, {colour}" for name in names for colour in ("red", "green")]
    return with_fixed_splits(sources, classes, 2 * classes + colours, split_of, names, groups, (0, 1, 0, 1))


def load_hcmnist(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    """Shape and colour each decide the class. A box's corner agrees with it in training, and not at test."""
    names = ("0", "1") if spec.name == "HCMNIST01" else ("0-4", "5-9")
    agreement = Boxes.of(request.hparams).box_agreement
    random = np.random.RandomState(0)

    def part(name: str, flip_rate: float) -> tuple[Tensor, Tensor, Tensor]:
        images, digits = read_mnist(spec, request, name)
        kept = digits < (2 if names[1] == "1" else 10)
        classes = (digits[kept] >= int(names[1][0])).long()
        return images[kept], classes, _flipped(classes, flip_rate, random.rand(len(classes)))

    train, test = part("train", 1 - agreement), part("t10k", agreement)
    pictures = [
        _drawn(*train, colour=True, box=True),
        *(_drawn(*test, colour=c, box=b) for c, b in TEST_BEDS.values()),
    ]
    classes, corners = (torch.cat([train[i], *[test[i]] * len(TEST_BEDS)]) for i in (1, 2))
    validating = len(train[1]) // 6
    sizes = [len(train[1]) - validating, validating, *[len(test[1])] * len(TEST_BEDS)]
    sources = Sources.in_memory(ByteImages(torch.cat(pictures)))
    coded = (classes, 2 * classes + corners, np.repeat(np.arange(len(sizes)), sizes))
    groups = [f"{name}, {corner}" for name in names for corner in ("top left", "bottom right")]
    data = with_fixed_splits(sources, *coded, names, groups, (0, 1, 0, 1), ["train", "val", *TEST_BEDS])
    return replace(data, headline=tuple(f"{bed}_acc".removeprefix("test_") for bed in TEST_BEDS))


def _drawn(images: Tensor, classes: Tensor, corners: Tensor, *, colour: bool, box: bool) -> Tensor:
    pictures = _coloured(images, classes) if colour else images.repeat(1, 3, 1, 1)
    if box:
        pictures[corners == 0, :, :BOX, :BOX] = 255
        pictures[corners == 1, :, -BOX:, -BOX:] = 255
    return pictures
