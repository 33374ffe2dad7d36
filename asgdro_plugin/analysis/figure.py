"""The Grad-CAM figure: a row for each image, and a column for each run."""

import textwrap
import warnings
from collections.abc import Mapping
from pathlib import Path

import matplotlib
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from asgdro_plugin.analysis.saliency import Column, Pictures
from asgdro_plugin.files import replacing
from asgdro_plugin.models.options import IMAGENET_MEAN, IMAGENET_STD

INCHES_PER_CELL = 1.25
WRONG = "#c1272d"


def save_figure(path: Path, pictures: Pictures, columns: Mapping[str, Column]) -> None:
    shape = (len(pictures.classes), 1 + len(columns))
    style = {"text.parse_math": False, "font.size": 8}  # A name with dollar signs stays text.
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout")
        size = (INCHES_PER_CELL * shape[1] + 0.4, (INCHES_PER_CELL + 0.15) * shape[0] + 0.3)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(*shape, squeeze=False)
        for row, (cells, label) in enumerate(zip(grid, pictures.classes, strict=True)):
            _show(cells[0], _viewable(next(iter(columns.values())).images[row]))
            cells[0].set_ylabel(_wrapped(pictures.groups[row]))
            cells[0].set_xlabel(_wrapped(f"label {pictures.class_names[label]}"))
            for cell, column in zip(cells[1:], columns.values(), strict=True):
                _show_map(cell, column.images[row], column.maps[row])
                predicted = column.predictions[row]
                caption = f"says {pictures.class_names[predicted]}" + " (wrong)" * (predicted != label)
                cell.set_xlabel(_wrapped(caption), color="black" if predicted == label else WRONG)
        for cell, title in zip(grid[0], ["Image", *columns], strict=True):
            cell.set_title(_wrapped(title), fontweight="bold")
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _show(cell: Axes, picture: Tensor) -> None:
    cell.imshow(picture.permute(1, 2, 0).numpy(), interpolation="nearest")
    cell.set(xticks=[], yticks=[])


def _show_map(cell: Axes, image: Tensor, heat: Tensor) -> None:
    """Over a grey picture, so that the picture's colours are not taken for the map's."""
    _show(cell, _viewable(image).amax(0).expand(3, -1, -1))
    enlarged = F.interpolate(heat[None, None], image.shape[1:], mode="bilinear")[0, 0]
    cell.imshow(enlarged.numpy(), cmap="inferno", vmin=0, vmax=1, alpha=0.65, interpolation="bilinear")


def _viewable(image: Tensor) -> Tensor:
    """Three channels in [0, 1]. Every normalisation in use is ImageNet's or close to it."""
    image = image.expand(3, -1, -1) if len(image) == 1 else F.pad(image, (0, 0, 0, 0, 0, 3))[:3]
    if image.min() < -1e-3 or image.max() > 1 + 1e-3:
        image = image * torch.tensor(IMAGENET_STD)[:, None, None] + torch.tensor(IMAGENET_MEAN)[:, None, None]
    return image.clamp(0, 1)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 20, max_lines=3, placeholder="…")
