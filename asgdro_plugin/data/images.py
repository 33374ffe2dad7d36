"""Reading image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image, ImageFile
from torch import Tensor

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.errors import UserError, first_line

Transform = Callable[[Image.Image], Tensor]


def open_image(path: str) -> Image.Image:
    """The file's picture in RGB. One that is cut off loads as far as it goes, as in DomainBed."""
    allowed_before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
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

    def load(self, rows: Rows) -> Tensor:
        return torch.stack([self.transform(open_image(self.paths[row])) for row in rows])
