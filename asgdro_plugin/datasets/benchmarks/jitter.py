"""Small random turns, zooms and shifts of digits. torchvision's would move a whole batch alike."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.data.grouped import Rows, Source

# The most that strength 1 does. The shift is a share of the side.
TURN, ZOOM, SHIFT = math.radians(15), 0.15, 0.09


@dataclass(frozen=True)
class Jittered:
    """A source whose images are each moved at random whenever they are loaded."""

    source: Source
    strength: float
    loads_in_process, is_random = True, True

    def load(self, rows: Rows) -> Tensor:
        images = self.source.load(rows)
        turn, zoom, across, down = self.strength * (2 * torch.rand(4, len(images)) - 1)
        return moved(
            images, angles=TURN * turn, scales=1 + ZOOM * zoom, across=SHIFT * across, down=SHIFT * down
        )


def moved(images: Tensor, angles: Tensor, scales: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Each square image, turned anticlockwise and scaled about its centre after it is shifted."""
    cos, sin = angles.cos() / scales, angles.sin() / scales
    to_source = torch.stack([cos, -sin, -2 * across, sin, cos, -2 * down], 1).view(-1, 2, 3)
    grid = F.affine_grid(to_source, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)
