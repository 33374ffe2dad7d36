"""Images: from files, from PIL pictures, or held in memory."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveFloat

from asgdro_plugin import progress
from asgdro_plugin.config.distributions import Space, fixed, power_of_ten
from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.copies import FileDigests, Keys, keys_of
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import Rows, Sources, Task
from asgdro_plugin.data.inputs.head_defaults import on_encoder, rate_near
from asgdro_plugin.data.inputs.image_cache import ImageCache
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.locating import located
from asgdro_plugin.data.readers.image_files import (
    ANY_SUFFIX,
    BadImage,
    Decoder,
    Levels,
    images_under,
    is_cut_off,
    levels_in,
    reading,
)
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.errors import UserError, some_of
from asgdro_plugin.models.hub import split_revision

if TYPE_CHECKING:
    from torch import Tensor

Transform = Callable[[Image.Image], "Tensor"]
DEFAULT_IMAGE_SIZE = 224
PICTURES_PROBED = 1000
ENCODER, ENCODER_FOR_DOMAINS = "facebook/dinov2-small", "timm/vit_base_patch16_clip_224.openai"
ARRAYS = "none"
"""The preprocessing of maps that are no pictures, such as poverty's eight channels."""
OWN = {"stretch": "own", "pad": "own_pad", "crop": "own_crop"}
"""The preprocessing of a user's pictures, by ``image_fit``."""


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Any]
    transform: Transform
    decoder: Decoder
    opener: Callable[[int], Image.Image] | None = None
    """Opens a row's picture, where the data set has its own way."""
    recipe: str = ""
    """Tells this preprocessing from any other."""
    is_random: bool = False
    kept: ImageCache | None = None
    edits: Mapping[int, Callable[[Image.Image], Image.Image]] = field(default_factory=dict)
    """For rows that are not their file as it is. An edit's repr must tell it from any other."""

    def picture(self, row: int) -> Image.Image:
        return self.edits[row](self._opened(row)) if row in self.edits else self._opened(row)

    def _opened(self, row: int) -> Image.Image:
        if self.opener is None:
            return self.decoder(self.paths[row])
        with reading(self.paths[row]), self.opener(row) as image:
            return image.convert("RGB")

    def load(self, rows: Rows) -> "Tensor":
        import torch

        if self.kept is None:
            return torch.stack([self.transform(self.picture(row)) for row in rows.tolist()])
        from asgdro_plugin.data.inputs.transforms import fixed_start_and_rest

        start, rest = fixed_start_and_rest(self.transform)

        def started(row: int) -> Image.Image:
            return start(self.picture(row))

        keys = ((row, self.is_random) for row in rows.tolist())
        return torch.stack([rest(self.kept.get(key, partial(started, key[0]))) for key in keys])


def _rate_for(backbone: str, pretrained: bool) -> float:
    """For all of it. Weights from timm's A1 to A3 recipes fine-tune slowly, and transformers fast."""
    config, backbone = {}, split_revision(backbone)[0]
    with suppress(OSError, ValueError):  # Loading the model names any fault.
        config = json.loads((Path(backbone).expanduser() / "config.json").read_bytes())
    tag = config.get("pretrained_cfg", {}).get("tag", "")
    about = f"{config.get('architecture') or config.get('model_type') or Path(backbone).name}.{tag}".lower()
    if not pretrained or re.search(r"^(small|mnist)_cnn|\.a[123]_|^resnet-?\d*\.$", about):
        return 2e-3
    return 1e-5 if re.search(r"vit|dino|[bd]eit|eva|swin|clip", about) else 1e-4


def _levels_of(encoding: Mapping[str, Any] | None) -> Levels | None:
    return (encoding or {}).get("levels")


def backbone_normalisation(steering: Mapping[str, Any]) -> Space:
    """For named data sets of image files, whose own backbones have ImageNet's."""
    return fixed(backbone_preprocessing=True) if "backbone" in steering else {}


class Augmenting(Settings):
    data_augmentation: bool = hparam(True, "Random changes to the training images")


class Images(InputKind, Augmenting):
    image_fit: Literal["pad", "crop", "stretch"] = hparam(
        "stretch", "How one of your own pictures becomes a square", is_tuned=False
    )
    max_megapixels: PositiveFloat = hparam(200, "The limit on an image's size", affects_results=False)
    image_cache_megabytes: NonNegativeFloat = hparam(
        256, "The memory that keeps decoded images", affects_results=False
    )

    name = "images"
    column, flag = "path", "path_column"
    preprocessings = (None, ARRAYS, *OWN.values(), "domainbed", "resize", "centre_crop", "celebA", "rxrx1")
    table_defaults = {
        **fixed(backbone="resnet18.a1_in1k", image_size=224, optimizer="adamw", weight_decay=0.01),
        **fixed(scheduler="cosine", warmup_steps=10, batch_size=32, epochs=10),
        "lr": power_of_ten(2e-3, -4, -2.5),
    }
    table_min_steps = 300

    @classmethod
    def steered_defaults(cls, steering: Mapping[str, Any], encoder: str = ENCODER) -> Space:
        pretrained = steering.get("pretrained", True)
        backbone = steering.get("backbone", encoder if pretrained else cls.table_defaults["backbone"].default)
        whole = fixed(backbone=backbone) | rate_near(_rate_for(backbone, pretrained))
        return {
            **(on_encoder(encoder, steering) or whole),
            **fixed(backbone_preprocessing=True, image_fit="pad"),
        }

    def sources(
        self,
        examples: Sequence[str],
        preprocessing: str | None = None,
        opener: Callable[[int], Any] | None = None,
        levels: Levels | None = None,
    ) -> Sources:
        from asgdro_plugin.data.inputs.transforms import AUGMENTED, image_transform

        if preprocessing and self.image_fit != "stretch":
            raise UserError("This data set has its own preprocessing. Remove image_fit.")
        size, preprocessing = self.image_size or DEFAULT_IMAGE_SIZE, preprocessing or OWN[self.image_fit]
        decoder = Decoder(preprocessing in OWN.values(), self.max_megapixels, levels)
        transform = partial(image_transform, preprocessing, size)
        plain = augmented = ImageFiles(
            examples, transform(augment=False), decoder, opener, f"{preprocessing} {size}{decoder.recipe}"
        )
        if self.image_cache_megabytes:
            plain = augmented = replace(plain, kept=ImageCache(self.image_cache_megabytes))
        if self.data_augmentation and preprocessing in AUGMENTED:
            augmented = replace(plain, transform=transform(augment=True), is_random=True)
        return Sources(plain, augmented, (3, size, size), preprocessing, levels and {"levels": levels})

    def read(self, table: Table, schema: Schema) -> list[str]:
        return located(super().read(table, schema), table.path)

    def keys(self, inputs: Sequence[str], file_digests: FileDigests | None) -> Keys:
        if file_digests:
            return keys_of(file_digests(inputs))
        return keys_of(digest(os.fsencode(os.path.normpath(path))) for path in inputs)

    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        levels = self.levels(summary.inputs, np.flatnonzero(summary.splits == 0), stored)
        return self.sources(summary.inputs, levels=levels)

    def levels(self, examples: Any, training: Rows, stored: Schema | None) -> Levels | None:
        """The range of the data set's deep pictures, if it has any."""
        if stored:
            return _levels_of(stored.encoding)
        sample = training[:: -(-len(training) // PICTURES_PROBED)].tolist()
        return levels_in((examples[row] for row in sample), self.max_megapixels)

    def for_prediction(self, examples: Sequence[Any], task: Task) -> ImageFiles:
        from asgdro_plugin.data.inputs.transforms import image_transform

        if task.preprocessing == ARRAYS:
            raise UserError("This run's inputs are no image files. Use asgdro_plugin.load_run on tensors.")
        if not examples or not all(isinstance(x, str | os.PathLike | Image.Image) for x in examples):
            raise UserError("Pass one or more image files or PIL pictures.")
        transform = image_transform(task.preprocessing or "unit", task.input_shape[-1], augment=False)
        return ImageFiles(examples, transform, Decoder(True, self.max_megapixels, _levels_of(task.encoding)))

    def listed_in(self, path: Path) -> list[str]:
        return list(images_under(path, ANY_SUFFIX)) if path.is_dir() else [str(path)]

    def first_missing(self, examples: Sequence[str]) -> int | None:
        return next((row for row, file in enumerate(examples) if not os.path.isfile(file)), None)  # noqa: PTH113

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        return summary.shared_by_splits(
            "Files", map(os.path.normpath, summary.inputs), summary.inputs.__getitem__
        )

    def flaws(self, summary: DataSummary) -> Iterator[str]:
        problems, contents, cut_off = [], [], []
        first_name: dict[bytes, str] = {}
        with progress.task("Reading images", len(summary.inputs)) as advance:
            for row, path in enumerate(summary.inputs):
                key: object = row
                try:
                    with reading(path):
                        content = Path(path).read_bytes()
                    Decoder(True, self.max_megapixels)(path, content)
                    cut_off += [path] * is_cut_off(content)
                    digest = hashlib.sha256(content).digest()
                    is_same_file = first_name.get(digest) == path  # `warnings` names those.
                    first_name.setdefault(digest, path)
                    key = row if is_same_file else digest
                except BadImage as error:
                    problems.append(error.args[0])
                contents.append(key)
                advance(1)
        if cut_off:
            yield f"{len(cut_off):,} file(s) are cut off, and load only in part: {some_of(cut_off)}."
        if problems:
            yield f"{len(problems):,} unreadable file(s), any of which would stop a run: {some_of(problems)}."
        yield from summary.shared_by_splits("Copies of one picture", contents, summary.inputs.__getitem__)
