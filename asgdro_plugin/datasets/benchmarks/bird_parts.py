"""Where a bird's head and body are, from CUB-200-2011 (Wah et al., 2011), and hiding either in a picture."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asgdro_plugin.datasets.benchmarks.specs import CUB_BOXES, CUB_LOCATIONS, CUB_PARTS
from asgdro_plugin.errors import UserError
from asgdro_plugin.text_files import read_text

HEAD = {"beak", "crown", "forehead", "left eye", "right eye", "nape", "throat"}
GREY = 128
Mask = NDArray[np.bool_]
Point = tuple[float, float]
RESTORE = "Restore it from CUB-200-2011's archive."


@dataclass(frozen=True)
class Bird:
    box: tuple[float, ...]
    """Left, top, width and height."""
    head: tuple[Point, ...]
    """The visible parts' x and y."""
    body: tuple[Point, ...]

    def bounds(self, width: int, height: int) -> tuple[int, int, int, int]:
        """The box's left, top, right and bottom within the picture. A few of CUB's reach past it."""
        left, top, across, down = map(round, self.box)
        return max(left, 0), max(top, 0), min(left + across, width), min(top + down, height)

    def pixels_of(self, part: str, width: int, height: int) -> Mask:
        """The pixels in the box that are nearest to one of the part's points. The head wins a tie."""
        left, top, right, bottom = self.bounds(width, height)
        ys, xs = np.ogrid[top:bottom, left:right]
        to_head, to_body = (
            np.min([(xs - x) ** 2 + (ys - y) ** 2 for x, y in points], axis=0)
            for points in (self.head, self.body)
        )
        mask = np.zeros((height, width), bool)
        mask[top:bottom, left:right] = (to_head <= to_body) == (part == "head")
        return mask

    def patch_beside(self, size: int, width: int, height: int) -> Mask:
        """A patch of ``size`` pixels outside the box, in the middle of the largest strip beside it."""
        left, top, right, bottom = self.bounds(width, height)
        strips = [
            (0, 0, left, height),
            (right, 0, width, height),
            (0, 0, width, top),
            (0, bottom, width, height),
        ]
        x0, y0, x1, y1 = max(strips, key=lambda s: (s[2] - s[0]) * (s[3] - s[1]))
        is_free = np.ones((height, width), bool)
        is_free[top:bottom, left:right] = False
        ys, xs = np.nonzero(is_free)
        nearest = np.argsort((2 * xs + 1 - x0 - x1) ** 2 + (2 * ys + 1 - y0 - y1) ** 2, kind="stable")[:size]
        mask = np.zeros_like(is_free)
        mask[ys[nearest], xs[nearest]] = True
        return mask


@dataclass(frozen=True)
class Hiding:
    """An edit of a picture. Its repr tells it from any other, in the cache and the fingerprint."""

    bird: Bird
    part: Literal["head", "body"]
    is_control: bool

    def __call__(self, picture: Image.Image) -> Image.Image:
        mask = self.bird.pixels_of(self.part, *picture.size)
        if self.is_control:
            mask = self.bird.patch_beside(int(mask.sum()), *picture.size)
        pixels = np.array(picture)
        pixels[mask] = GREY
        return Image.fromarray(pixels)


def read_birds(folder: Path) -> dict[int, Bird]:
    """Each image's bird, by CUB's number for the image."""
    names = dict(lines_of(folder / CUB_PARTS, int, str))
    if not set(names.values()) > HEAD:
        raise UserError(f"{folder / CUB_PARTS} does not name the parts of a head and a body. {RESTORE}")
    boxes = {
        number: tuple(box) for number, *box in lines_of(folder / CUB_BOXES, int, float, float, float, float)
    }
    points = defaultdict(list)
    listed = set()
    for number, part, x, y, is_visible in lines_of(folder / CUB_LOCATIONS, int, int, float, float, int):
        listed.add((number, part))
        if is_visible:
            points[number, "head" if names.get(part) in HEAD else "body"].append((x, y))
    # In a file that is cut off, birds would seem to have no visible parts, and be left out in silence.
    if odd := listed ^ {(number, part) for number in boxes for part in names}:
        raise UserError(
            f"{folder / CUB_LOCATIONS} and {CUB_BOXES} disagree on image {min(odd)[0]}, so one is not whole. "
            + RESTORE
        )
    return {
        n: Bird(box, head=tuple(sorted(points[n, "head"])), body=tuple(sorted(points[n, "body"])))
        for n, box in boxes.items()
    }


def lines_of(file: Path, *kinds: Callable[[str], Any]) -> Iterator[Any]:
    """Each line's cells, converted to these kinds. The last cell takes the rest of the line."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if cells := line.strip().split(maxsplit=len(kinds) - 1):
            try:
                yield [kind(cell) for kind, cell in zip(kinds, cells, strict=True)]
            except ValueError:
                raise UserError(f"Line {number} of {file} is not in CUB's format. {RESTORE}") from None
