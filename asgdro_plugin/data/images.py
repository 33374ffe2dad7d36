"""Image files as a source of batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from PIL import Image
from torch import Tensor

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.data.pictures import Decoder, reading

Transform = Callable[[Image.Image], Tensor]


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[str]
    transform: Transform
    decoder: Decoder = field(default_factory=Decoder)
    opener: Callable[[int], Image.Image] | None = None
    """Opens a row's picture, where the data set has its own way."""

    def picture(self, row: int) -> Image.Image:
        if self.opener is None:
            return self.decoder(self.paths[row])
        with reading(self.paths[row]), self.opener(row) as image:
            return image.convert("RGB")

    def load(self, rows: Rows) -> Tensor:
        return torch.stack([self.transform(self.picture(row)) for row in rows.tolist()])
