"""Reading image files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from PIL import Image, ImageFile
from torch import Tensor

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.errors import UserError, first_line

Transform = Callable[[Image.Image], Tensor]


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Name the file in any error. One that is cut off loads as far as it goes, as in DomainBed."""
    allowed_before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        yield
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(
            f"Cannot read the image {path} ({first_line(error)}). Replace or remove it."
        ) from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = allowed_before


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[str]
    transform: Transform
    opener: Callable[[int], Image.Image] | None = None
    """Opens a row's picture, where the data set has its own way."""

    def picture(self, row: int) -> Image.Image:
        path = self.paths[row]
        with reading(path), self.opener(row) if self.opener else Image.open(path) as image:
            return image.convert("RGB")

    def load(self, rows: Rows) -> Tensor:
        return torch.stack([self.transform(self.picture(row)) for row in rows.tolist()])
