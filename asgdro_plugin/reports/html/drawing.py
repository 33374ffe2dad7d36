"""What every page shares: the style of its plots, and its templates. A user's names stay text in both."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asgdro_plugin import __version__

STYLE = {
    "text.parse_math": False,  # A name with dollar signs stays text.
    "svg.hashsalt": "asgdro",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "legend.frameon": False,
}


class Plot(NamedTuple):
    title: str
    caption: str
    svg_base64: str


def new_axes(title: str, x: str, y: str, rows: int = 0) -> Axes:
    axes = Figure(figsize=(5.4, max(3, 0.8 + 0.34 * rows)), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    return axes


def finished(axes: Axes, caption: str) -> Plot:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    svg = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Plot(axes.get_title("left"), caption, base64.b64encode(svg.getvalue()).decode())


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout")
        yield


def rendered(template: str, **values: Any) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return templates.get_template(template).render(version=__version__, **values)
