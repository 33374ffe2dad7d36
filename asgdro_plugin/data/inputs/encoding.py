"""From numbers and categories to a model's input. All of it is learnt from the training rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.data.inputs.features import Features, Matrix
from asgdro_plugin.data.names import Spelling, canonical

if TYPE_CHECKING:
    from torch import Tensor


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

    @classmethod
    def fit(cls, features: Features, rows: Rows) -> "Encoding":
        encoding = cls(features.names, [], [], [], [], {})
        for position, column in enumerate(features.number_columns()):
            values = column[rows]
            gaps = np.isnan(values)
            values[gaps] = fill = 0.0 if gaps.all() else _median(values[~gaps])
            mean, spread = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
            encoding.fills.append(fill)
            encoding.means.append(mean)
            encoding.scales.append(spread if spread > 1e-12 * abs(mean) else 1.0)
            if gaps.any():
                encoding.with_gaps.append(position)
        for title, cells in features.categories.items():
            codes, names = cells.renamed(canonical)
            # A value that occurs once teaches nothing.
            repeated = np.flatnonzero(np.bincount(codes[rows]) > 1).tolist()
            encoding.categories[title] = sorted(names[code] for code in repeated)
        return encoding

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.with_gaps) + sum(map(len, self.categories.values()))

    def places_in(self, title: str, cells: list[str]) -> list[int]:
        """For each cell of a category, the place of its value among the known ones, or else their number."""
        known = self.categories[title]
        spelling, place_of = Spelling(known), {value: place for place, value in enumerate(known)}
        if "" in place_of:  # A server turns Python's None into this word.
            place_of.setdefault("None", place_of[""])
        return [place_of.get(spelling(cell), len(known)) for cell in cells]

    def apply(self, features: Features) -> "Encoded":
        places = np.zeros((len(features), len(self.categories)), np.int32)
        start, unknown = len(self.numbers) + len(self.with_gaps), self.width
        for column, (title, known) in enumerate(self.categories.items()):
            codes, names = features.categories[title]
            own = np.array(self.places_in(title, list(names)), np.int32)
            places[:, column] = np.where(own < len(known), start + own, unknown)[codes]
            start += len(known)
        return Encoded(self, features, places)


def _median(values: Matrix) -> float:
    """It reorders them. NumPy's own takes three times as long, as it looks for gaps."""
    middle = len(values) // 2
    values.partition(middle)
    return float(values[middle] if len(values) % 2 else (values[:middle].max() + values[middle]) / 2)


@dataclass(frozen=True)
class Encoded:
    """A batch is spelt out only when drawn, so many categories cost no memory."""

    encoding: Encoding
    features: Features
    places: Matrix
    """The input that each row's value of each category sets. An unknown value's is beyond the last."""
    loads_in_process, is_random = True, False

    def contents(self, rows: Rows) -> Iterator[bytes]:
        """Values as read, since the encoding depends on the trial."""
        return self.features.contents(rows)

    def load(self, rows: Rows) -> "Tensor":
        import torch

        encoding, numbers = self.encoding, self.features.numbers[rows]
        gaps = np.isnan(numbers)
        scaled = (np.where(gaps, encoding.fills, numbers) - encoding.means) / encoding.scales
        batch = np.zeros((len(rows), encoding.width + 1), np.float32)
        batch[:, : scaled.shape[1] + len(encoding.with_gaps)] = np.hstack(
            [scaled, gaps[:, encoding.with_gaps]]
        )
        np.put_along_axis(batch, self.places[rows], 1, axis=1)
        return torch.from_numpy(batch[:, :-1].copy())
