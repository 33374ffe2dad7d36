"""95% intervals for a paired difference: over trials, and over test examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats

CONFIDENCE, RESAMPLES = 0.95, 2000
MOST_CELLS_AT_ONCE = 2**22


def over_trials(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's interval for their mean. One trial has none."""
    if len(differences) < 2:
        return None
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, len(differences) - 1) * stats.sem(differences)
    return float(np.mean(differences) - reach), float(np.mean(differences) + reach)


class Scored(NamedTuple):
    """One model on its test examples."""

    rows: NDArray[np.int64]
    groups: NDArray[np.int64]
    hits: NDArray[np.bool_]


def resampled(pairs: Sequence[tuple[Scored, Scored]], seed: int) -> NDArray[np.float64]:
    """The mean difference in worst-group accuracy over the pairs, for each resample of the test examples.

    One draw of examples serves all models, also where trials' test sets overlap only in part.
    """
    models = [model for pair in pairs for model in pair]
    examples = np.unique(np.concatenate([model.rows for model in models]))
    outcomes = np.full((len(examples), len(models)), -1)
    for column, model in enumerate(models):
        outcomes[np.searchsorted(examples, model.rows), column] = 2 * model.groups + model.hits
    # Examples that all models treat alike are interchangeable, so only their counts are drawn.
    patterns, counts = np.unique(outcomes, axis=0, return_counts=True)
    random, size, parts = np.random.default_rng(seed), max(1, MOST_CELLS_AT_ONCE // len(counts)), []
    for start in range(0, RESAMPLES, size):
        drawn = random.multinomial(len(examples), counts / len(examples), min(size, RESAMPLES - start))
        scores = np.array([_worst_group(drawn, column) for column in patterns.T])
        parts.append((scores[0::2] - scores[1::2]).mean(0))
    return np.concatenate(parts)


def _worst_group(drawn: Any, outcomes: Any) -> Any:
    (known,) = np.nonzero(outcomes >= 0)
    shape = (len(outcomes), outcomes.max() // 2 * 2 + 2)
    tallies = drawn @ sparse.csr_array((np.ones(len(known)), (known, outcomes[known])), shape)
    hits, sizes = tallies[:, 1::2], tallies[:, 0::2] + tallies[:, 1::2]
    return np.where(sizes > 0, hits / np.maximum(sizes, 1), 1).min(1)


def percentiles(differences: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
