"""What people ask of a classifier beside its accuracy: recall, precision, AUC and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Codes

Shares = NDArray[Any]
"""For each example, a score or probability of each class."""
BINS = 10


@dataclass(frozen=True)
class Quality:
    """On some examples. A figure is None where they, or the model's answers, do not define it."""

    count: int
    acc: float
    recall: dict[str, float | None]
    precision: dict[str, float | None]
    """These two by class."""
    auc: float | None
    """With more than two classes, the mean of each against the rest."""
    calibration_error: float | None

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        labels: Codes,
        predictions: Codes,
        scores: Shares | None,
        risks: Shares | None,
    ) -> "Quality":
        """A label below 0 is of no known class. ``risks`` are the probabilities that are meant as such."""

        def by_class(parts: Codes) -> dict[str, float | None]:
            counts = np.bincount(parts[parts >= 0], minlength=len(names)).tolist()
            return {name: hit / n if n else None for name, hit, n in zip(names, hits, counts, strict=True)}

        hits = np.bincount(labels[labels == predictions], minlength=len(names)).tolist()
        return cls(
            count=len(labels),
            acc=sum(hits) / len(labels),
            recall=by_class(labels),
            precision=by_class(predictions),
            auc=None if scores is None else _auc(scores, labels),
            calibration_error=None if risks is None else calibration_error(risks, labels),
        )


def _auc(scores: Shares, labels: Codes) -> float | None:
    from sklearn.metrics import roc_auc_score

    if len(present := np.unique(labels)) < 2:
        return None
    return float(np.mean([roc_auc_score(labels == own, scores[:, own]) for own in present[present >= 0]]))


def reliability(risks: Shares, labels: Codes) -> tuple[Shares, Shares, Codes]:
    """For ten bins of about equal size: the mean probability, how often it came true, and the examples.

    The probability is the second class's where there are two, and otherwise the likeliest class's.
    """
    classes = np.ones(len(labels), int) if risks.shape[1] == 2 else risks.argmax(1)
    stated = risks[np.arange(len(labels)), classes]
    edges = np.quantile(stated, np.linspace(0, 1, BINS + 1)[1:-1], method="lower")
    _, bins, sizes = np.unique(np.searchsorted(edges, stated), return_inverse=True, return_counts=True)
    return np.bincount(bins, stated) / sizes, np.bincount(bins, labels == classes) / sizes, sizes


def calibration_error(risks: Shares, labels: Codes) -> float:
    """The mean gap in those bins. Chance alone gives about 0.1 on 100 examples, and 0.03 on 1,000."""
    stated, observed, sizes = reliability(risks, labels)
    return float(np.average(np.abs(stated - observed), weights=sizes))
