"""Decoding image files. It needs no torch."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from asgdro_plugin.errors import UserError, first_line

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")  # torchvision's
MORE_IMAGE_SUFFIXES = (*IMAGE_SUFFIXES, ".gif", ".jfif", ".avif")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Name the file in any error. One that is cut off loads as far as it goes, as in DomainBed."""
    before = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
    ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = True, None  # `Decoder` has the limit.
    try:
        yield
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        reason = (
            "it is empty, damaged or no image"
            if isinstance(error, UnidentifiedImageError)
            else first_line(error)
        )
        raise UserError(f"Cannot read the image {path} ({reason}). Replace or remove it.") from None
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = before


def is_cut_off(content: bytes) -> bool:
    """For a picture that `Decoder` accepts."""
    with reading(""):
        ImageFile.LOAD_TRUNCATED_IMAGES = False
        try:
            Image.open(io.BytesIO(content)).load()
        except (OSError, SyntaxError):
            return True
    return False


@dataclass(frozen=True)
class Decoder:
    as_viewer: bool = False
    """False is the benchmarks' plain conversion to RGB, which their published figures rest on."""
    max_megapixels: float = 200

    def __call__(self, path: str, content: bytes | None = None) -> Image.Image:
        with reading(path), Image.open(path if content is None else io.BytesIO(content)) as image:
            if image.width * image.height > self.max_megapixels * 1e6:
                raise UserError(
                    f"{path} is {image.width} × {image.height}, over the limit of {self.max_megapixels:g} "
                    "megapixels. Shrink it, or raise the hyperparameter max_megapixels."
                )
            return as_a_viewer_shows(image) if self.as_viewer else image.convert("RGB")


def as_a_viewer_shows(image: Image.Image) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    is_png = image.format == "PNG"
    image = ImageOps.exif_transpose(image) or image
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        levels, clear = np.nan_to_num(np.asarray(image, np.float32)), image.info.get("transparency")
        # 16-bit files have a fixed range. For wider ones, take the usual range that holds the values.
        ranges = (65535,) if ";16" in image.mode or is_png else (1, 255, 65535, levels.max())
        white = next(top for top in ranges if levels.max() <= top)
        grey = np.where(levels == clear, 255, levels * (255 / white))
        image = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):  # Viewers ignore a broken profile too.
            profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
            image = (
                ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
                or image
            )
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
