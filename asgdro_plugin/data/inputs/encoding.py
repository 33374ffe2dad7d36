"""From numbers and categories to a model's input. All of it is learnt from the training rows alone."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.data.names import however_saved

if TYPE_CHECKING:
    from torch import Tensor

Matrix = NDArray[Any]


@dataclass(frozen=True)
class Encoding:
    """Plain data, which checkpoints store."""

    numbers: list[str]
    fills: list[float]
    means: list[float]
    scales: list[float]
    with_gaps: list[int]
    """The numbers that get a further input, which says whether they were missing."""
    categories: dict[str, list[str]]
    """Any other value is all zeros."""
    had_decimal_comma: bool = False

    @classmethod
    def fit(
        cls, names: Sequence[str], numbers: Matrix, categories: Mapping[str, Sequence[str]]
    ) -> "Encoding":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of a column that is all gaps.
            fills = np.nan_to_num(np.nanmedian(numbers, axis=0)).reshape(len(names))
        whole = np.where(np.isnan(numbers), fills, numbers)
        means, spreads = whole.mean(0, dtype=np.float64), whole.std(0, dtype=np.float64)
        scales = np.where(spreads > 1e-12 * np.abs(means), spreads, 1)
        # A value that occurs once teaches nothing, and a column of ids would have a great many.
        common = {
            name: sorted(v for v, n in Counter(cells).items() if n > 1) for name, cells in categories.items()
        }
        with_gaps = np.flatnonzero(np.isnan(numbers).any(0)).tolist()
        return cls(list(names), fills.tolist(), means.tolist(), scales.tolist(), with_gaps, common)

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.with_gaps) + sum(map(len, self.categories.values()))

    def apply(self, numbers: Matrix, categories: Mapping[str, Sequence[str]]) -> "Encoded":
        places, start = (
            np.zeros((len(numbers), len(self.categories)), int),
            len(self.numbers) + len(self.with_gaps),
        )
        for column, (name, values) in enumerate(self.categories.items()):
            place_of = {value: start + i for i, value in enumerate(values)}
            unknown = self.width
            places[:, column] = [place_of.get(cell, unknown) for cell in categories[name]]
            start += len(values)
        return Encoded(self, numbers, places, categories)


@dataclass(frozen=True)
class Encoded:
    """A batch is spelt out only when drawn, so many categories cost no memory."""

    encoding: Encoding
    numbers: Matrix
    places: Matrix
    categories: Mapping[str, Sequence[str]]
    loads_in_process, is_random = True, False

    def contents(self, rows: Rows) -> Iterator[bytes]:
        """Values as read, since the encoding depends on the trial. Formats round the last digits apart."""
        numbers = np.nan_to_num(self.numbers.astype(np.float32) + 0, nan=np.inf)
        for row in rows.tolist():
            cells = "\0".join(however_saved(cells[row]) for cells in self.categories.values())
            yield numbers[row].tobytes() + cells.encode(errors="surrogatepass")

    def load(self, rows: Rows) -> "Tensor":
        import torch

        encoding, numbers = self.encoding, self.numbers[rows]
        gaps = np.isnan(numbers)
        scaled = (np.where(gaps, encoding.fills, numbers) - encoding.means) / encoding.scales
        batch = np.zeros((len(rows), encoding.width + 1), np.float32)  # Unknown categories go to the last.
        batch[:, : scaled.shape[1] + len(encoding.with_gaps)] = np.hstack(
            [scaled, gaps[:, encoding.with_gaps]]
        )
        np.put_along_axis(batch, self.places[rows], 1, axis=1)
        return torch.from_numpy(batch[:, :-1].copy())
