"""95% intervals for a paired difference: over trials, and over test examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from asgdro_plugin.intervals import Interval, Scored, of_difference

CONFIDENCE, RESAMPLES = 0.95, 2000
MOST_CELLS_AT_ONCE = 2**22


def over_trials(differences: Sequence[float]) -> Interval | None:
    """Student's interval for their mean. One trial has none."""
    if len(differences) < 2:
        return None
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1) * stats.sem(differences)
    return float(np.mean(differences) - reach), float(np.mean(differences) + reach)


class OnRows(NamedTuple):
    """One model on its test examples."""

    rows: NDArray[np.int64]
    scored: Scored


def of_worst_groups(pairs: Sequence[tuple[OnRows, OnRows]]) -> Interval | None:
    """For the mean difference in a lowest accuracy. Each pair is bounded, so all need the same examples."""
    if not all(np.array_equal(first.rows, pairs[0][0].rows) for first, _ in pairs):
        return None
    low, high = np.mean([of_difference(first.scored, second.scored) for first, second in pairs], axis=0)
    return float(low), float(high)


def resampled(pairs: Sequence[tuple[OnRows, OnRows]], seed: int) -> NDArray[np.float64]:
    """The mean difference in accuracy over the pairs, for each resample of the test examples.

    One draw of examples serves all models, also where trials' test sets overlap only in part.
    """
    models = [model for pair in pairs for model in pair]
    examples = np.unique(np.concatenate([model.rows for model in models]))
    outcomes = np.full((len(examples), len(models)), -1)
    for column, model in enumerate(models):
        outcomes[np.searchsorted(examples, model.rows), column] = model.scored.hits
    # Examples that all models treat alike are interchangeable, so only their counts are drawn.
    patterns, counts = np.unique(outcomes, axis=0, return_counts=True)
    are_hits, are_tested = (patterns == 1).astype(float), (patterns >= 0).astype(float)
    random = np.random.default_rng(seed)
    size = max(1, MOST_CELLS_AT_ONCE // len(counts))
    parts = []
    for start in range(0, RESAMPLES, size):
        drawn = random.multinomial(len(examples), counts / len(examples), min(size, RESAMPLES - start))
        scores = drawn @ are_hits / np.maximum(drawn @ are_tested, 1)
        parts.append((scores[:, 0::2] - scores[:, 1::2]).mean(1))
    return np.concatenate(parts)


def percentiles(differences: NDArray[np.float64]) -> Interval:
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
