"""Finding and decoding image files. It needs no torch."""

import io
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from asgdro_plugin.errors import UserError, first_line, warn_once

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")  # torchvision's
ANY_SUFFIX = (*IMAGE_SUFFIXES, ".gif", ".jfif", ".avif")
OTHER_PICTURE_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".dcm")


Levels = tuple[float, float]
"""The values that are black and white, in pictures of more than 8 bits."""


class BadImage(UserError):
    """Its arguments are the cause and the remedy."""

    def __str__(self) -> str:
        return ". ".join(self.args)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


def images_under(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[str]:
    """In the order of torchvision's ``ImageFolder``, on which the host's splits depend."""
    return (file for files in images_by_folder(folder, suffixes).values() for file in files)


def images_by_folder(root: Path, suffixes: tuple[str, ...]) -> dict[str, list[str]]:
    found = {}
    for parent, names in sorted(_walk(str(root), ())):
        if images := [f"{parent}{os.sep}{name}" for name in names if name.lower().endswith(suffixes)]:
            found[parent] = images
        if unread := [name for name in names if name.lower().endswith(OTHER_PICTURE_SUFFIXES)]:
            warn_once(
                f"{len(unread)} file(s) in {parent}, such as {unread[0]}, are left out. Convert them to JPEG."
            )
    return found


def _walk(folder: str, trail: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
    """Links are followed, unless they lead back to a folder that holds them. ``trail`` has those above."""
    if not (real := Path(folder).resolve()).is_dir():
        return
    if any(above.is_relative_to(real) for above in trail):
        warn_once(f"The link {folder} leads back to a folder that holds it, so it is not followed.")
        return
    with os.scandir(folder) as entries:
        is_folder = {entry.name: entry.is_dir() for entry in entries if not is_hidden(entry.name)}
    yield folder, sorted(name for name in is_folder if not is_folder[name])
    for name in filter(is_folder.get, is_folder):
        yield from _walk(f"{folder}{os.sep}{name}", (*trail, real))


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
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is empty, damaged or no image" if is_unknown else first_line(error)
        raise BadImage(f"Cannot read the image {path} ({reason})", "Replace or remove it.") from None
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
    levels: Levels | None = None

    @property
    def recipe(self) -> str:
        """What its levels add to the key of cached features."""
        return f" {tuple(self.levels)}" if self.levels else ""

    def __call__(self, path: str | Image.Image, content: bytes | None = None) -> Image.Image:
        if isinstance(path, Image.Image):
            return as_a_viewer_shows(path, self.levels)
        with reading(path), Image.open(path if content is None else io.BytesIO(content)) as image:
            if image.width * image.height > self.max_megapixels * 1e6:
                raise BadImage(
                    f"{path} is {image.width} × {image.height}, over {self.max_megapixels:g} megapixels",
                    "Shrink it, or raise the hyperparameter max_megapixels.",
                )
            return as_a_viewer_shows(image, self.levels) if self.as_viewer else image.convert("RGB")


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def levels_in(pictures: Iterable[str | Image.Image], max_megapixels: float) -> Levels | None:
    """From 0 or the lowest value to the highest, over those that are deep. Others are not decoded."""
    low, high = 0.0, -math.inf
    for picture in pictures:
        # Whatever is wrong with a file is named when it is loaded.
        with suppress(UserError), reading(""), ExitStack() as held:
            image = picture if isinstance(picture, Image.Image) else held.enter_context(Image.open(picture))
            if _is_deep(image) and image.width * image.height <= max_megapixels * 1e6:
                values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
                low, high = min(low, float(values.min())), max(high, float(values.max()))
    return (low, high) if high > low else None


def as_a_viewer_shows(image: Image.Image, levels: Levels | None = None) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    is_png = image.format == "PNG"
    image = ImageOps.exif_transpose(image) or image
    if _is_deep(image):  # Pillow would clip these at 255.
        values, clear = np.nan_to_num(np.asarray(image, np.float32)), image.info.get("transparency")
        # Where training had none, a 16-bit file has its full range, and a wider one the usual that holds it.
        ranges = (65535,) if ";16" in image.mode or is_png else (1, 255, 65535, values.max())
        black, white = levels or (0, next(top for top in ranges if values.max() <= top))
        grey = np.where(values == clear, 255, (values - black) * (255 / (white - black)))
        image = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError, OSError):  # Viewers ignore a broken profile too.
            profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
