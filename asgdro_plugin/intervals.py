"""95% intervals over examples: for an accuracy, for the lowest of several, and for a difference of two such.

The group that scores lowest has mostly been unlucky, so neither its own interval nor a bootstrap will do.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval = tuple[float, float]
Floats = NDArray[np.float64]
TAIL = 0.025
MOST_CANDIDATES = 200


def exact_bounds(hits: ArrayLike, counts: ArrayLike, tail: float = TAIL) -> tuple[Floats, Floats]:
    """Clopper and Pearson's, with that chance of missing on each side. They hold for the smallest groups."""
    from scipy.special import betaincinv

    right, wrong = np.asarray(hits), np.subtract(counts, hits)
    low = np.where(right > 0, betaincinv(np.maximum(right, 1), wrong + 1, tail), 0.0)
    return low, np.where(wrong > 0, betaincinv(right + 1, np.maximum(wrong, 1), 1 - tail), 1.0)


def of_minimum(hits: ArrayLike, counts: ArrayLike) -> Interval:
    """For the lowest true accuracy among the groups.

    The lower end fails only if the truly worst group's does. The upper end fails if any group's does.
    """
    lows, highs = exact_bounds(hits, counts)[0], exact_bounds(hits, counts, TAIL / np.size(counts))[1]
    return float(lows.min()), float(highs.min())


class Scored(NamedTuple):
    """One model on some examples. Groups are numbered from 0, and none is empty."""

    groups: NDArray[np.int64]
    hits: NDArray[np.bool_]

    @classmethod
    def of(cls, groups: ArrayLike, hits: ArrayLike) -> "Scored":
        return cls(np.unique(groups, return_inverse=True)[1], np.asarray(hits))

    def tallies(self) -> tuple[Any, Any]:
        """Each group's hits and size."""
        return np.bincount(self.groups, self.hits), np.bincount(self.groups).astype(np.float64)


def of_difference(first: Scored, second: Scored) -> Interval:
    """For the first model's lowest accuracy less the second's, on the same examples."""
    return _lower_end(first, second), -_lower_end(second, first)


def _lower_end(first: Scored, second: Scored) -> float:
    """min a[g] - min b[h] is the max over h of the min over g of a[g] - b[h], and each h is a chance to err.

    Each pair's bound is Newcombe's, from the score bounds of the two.
    """
    from scipy.special import ndtri

    (hits, sizes), (other_hits, other_sizes) = first.tallies(), second.tallies()
    z = ndtri(1 - TAIL / len(other_sizes))
    own, other = hits / sizes, other_hits / other_sizes
    below, above = own - _score_bound(own, sizes, -z), _score_bound(other, other_sizes, z) - other
    is_paired = np.array_equal(first.groups, second.groups)
    correlations = _correlations(first, second) if is_paired else np.zeros(len(other))
    ends = []
    for h in np.argsort(other + above)[:MOST_CANDIDATES].tolist():  # Leaving one out can only lower the end.
        squares = below**2 + above[h] ** 2
        if is_paired:
            squares[h] -= 2 * correlations[h] * below[h] * above[h]
        ends.append((own - other[h] - np.sqrt(np.maximum(squares, 0))).min())
    return float(max(ends))


def _score_bound(shares: Floats, sizes: Floats, z: float) -> Any:
    """Wilson's."""
    reach = z * np.sqrt(shares * (1 - shares) / sizes + (z / sizes) ** 2 / 4)
    return (shares + z**2 / (2 * sizes) + reach) / (1 + z**2 / sizes)


def _correlations(first: Scored, second: Scored) -> Any:
    """Of the two models' hits in each group, with Newcombe's correction for continuity."""
    (hits, sizes), other_hits = first.tallies(), second.tallies()[0]
    excess = sizes * np.bincount(first.groups, first.hits & second.hits) - hits * other_hits
    excess = np.where(excess > 0, np.maximum(excess - sizes / 2, 0), excess)
    return excess / np.sqrt(np.maximum(hits * (sizes - hits) * other_hits * (sizes - other_hits), 1))
