"""A worst-group score that small validation groups cannot sway, and the class offsets that raise it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Codes

Floats = NDArray[Any]
SOFTNESS = 0.15
"""The width of an example's soft hit, as a share of the margins' deviation within a class."""
PRIOR_EXAMPLES = 10.0
"""A group is drawn towards its class's mean as if by this many more examples."""
TEMPERATURE = 0.02
"""Of the soft minimum over the groups."""
FEW_EXAMPLES = 16.0
"""An offset of x deviations, for a class of n examples, takes (x · this / n)² from the score."""
RIVALS = 4
"""The other classes that may take an example once offsets move them."""


@dataclass(frozen=True)
class Validation:
    """Labelled examples with a model's logits. Groups are numbered from 0, and none is empty."""

    logits: Floats
    labels: Codes
    groups: Codes
    weights: Floats

    @cached_property
    def class_sizes(self) -> Floats:
        return np.bincount(self.labels, self.weights, self.logits.shape[1])

    def class_means(self, values: Floats) -> Floats:
        """For each example, the mean of the values in its class."""
        sums = np.bincount(self.labels, self.weights * values, len(self.class_sizes))
        return sums[self.labels] / self.class_sizes[self.labels]


class SmoothedScore:
    """The soft minimum over groups of the mean of sigmoid(margin / τ), each drawn towards its class's.

    Calling it gives the score of some offsets near ``around``, and its gradient.
    """

    def __init__(self, validation: Validation, around: Floats) -> None:
        self._data, self._rows = validation, np.arange(len(validation.labels))
        logits, labels = validation.logits, validation.labels
        others = logits + around
        others[self._rows, labels] = -np.inf
        count = min(RIVALS, logits.shape[1] - 1)
        self._rivals = np.argpartition(others, -count, axis=1)[:, -count:]
        self._leads = logits[self._rows, labels][:, None] - np.take_along_axis(logits, self._rivals, 1)
        self._group_sizes = np.bincount(validation.groups, validation.weights)
        margins = self._margins(around)[0]
        # Within the classes, so that it hardly depends on the offsets.
        squares = np.average((margins - validation.class_means(margins)) ** 2, weights=validation.weights)
        self.deviation = float(max(np.sqrt(squares), np.abs(margins).mean() / 10, 1e-9))

    def _margins(self, offsets: Floats) -> tuple[Floats, Codes]:
        """Each example's lead over its nearest rival, and that rival."""
        leads = self._leads - offsets[self._rivals]
        nearest = (self._rows, leads.argmin(1)) if leads.shape[1] > 1 else (slice(None), 0)
        return leads[nearest] + offsets[self._data.labels], self._rivals[nearest]

    def __call__(self, offsets: Floats) -> tuple[float, Floats]:
        data, sizes, width = self._data, self._group_sizes, SOFTNESS * self.deviation
        margins, rivals = self._margins(offsets)
        hits = (1 + np.tanh(margins / (2 * width))) / 2
        priors = PRIOR_EXAMPLES / sizes[data.groups]
        drawn = data.weights * (hits + priors * data.class_means(hits))
        accuracies = np.bincount(data.groups, drawn) / (sizes + PRIOR_EXAMPLES)
        shares = np.exp((accuracies.min() - accuracies) / TEMPERATURE)
        score = accuracies.min() - TEMPERATURE * np.log(shares.mean())

        pulls = (shares / shares.sum() / (sizes + PRIOR_EXAMPLES))[data.groups]
        slopes = data.weights * (pulls + data.class_means(pulls * priors)) * hits * (1 - hits) / width
        gains, losses = (np.bincount(classes, slopes, len(offsets)) for classes in (data.labels, rivals))
        return float(score), gains - losses


def smoothed_score(validation: Validation, offsets: Floats) -> float:
    return SmoothedScore(validation, offsets)(offsets)[0]


def best_offsets(validation: Validation) -> Floats:
    """A number to add to each class's logit. Those of classes with few examples stay near 0."""
    from scipy.optimize import minimize

    balancing = _balancing_offsets(validation)
    score = SmoothedScore(validation, balancing)
    costs = (FEW_EXAMPLES / np.maximum(validation.class_sizes, 1)) ** 2

    def loss(in_deviations: Floats) -> tuple[float, Floats]:
        value, gradient = score(in_deviations * score.deviation)
        return costs @ in_deviations**2 - value, 2 * costs * in_deviations - gradient * score.deviation

    # From 0 there is no slope where a model ignores a class.
    balancing = balancing - np.average(balancing, weights=costs)  # A common shift changes only the cost.
    start = min(0 * balancing, balancing / score.deviation, key=lambda offsets: loss(offsets)[0])
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": 40, "ftol": 1e-5})
    offsets: Floats = found.x * score.deviation
    return offsets


def _balancing_offsets(validation: Validation) -> Floats:
    """They undo the model's liking for some classes, as it shows when all are equally common."""
    sizes = validation.class_sizes
    shares = validation.weights / sizes[validation.labels]
    offsets = -np.log(shares @ softmax(validation.logits) + 1e-12)
    centred: Floats = np.where(sizes > 0, offsets - offsets[sizes > 0].mean(), 0)
    return centred


def softmax(logits: Floats) -> Floats:
    by_class = np.ascontiguousarray(logits.T)  # NumPy reduces short rows slowly.
    powers = np.exp(by_class - by_class.max(0))
    shares: Floats = (powers / powers.sum(0)).T
    return shares
