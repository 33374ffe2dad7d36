"""The worst group's score, as scikit-learn's metrics and scorers."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.metrics import make_scorer
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels

from asgdro_plugin.api.matrices import as_table, numbered
from asgdro_plugin.errors import UserError

ROUTING = (
    "Inside GridSearchCV or cross_validate, groups arrive only after "
    "sklearn.set_config(enable_metadata_routing=True)."
)


def worst_group_accuracy(y_true: ArrayLike, y_pred: ArrayLike, *, groups: ArrayLike | None = None) -> float:
    """The lowest of the groups' accuracies."""
    if groups is None:
        raise UserError(f"The worst group's accuracy needs groups. {ROUTING}")
    check_consistent_length(y_true, y_pred)
    unique_labels(column_or_1d(y_true), column_or_1d(y_pred))  # It refuses numbers beside texts.
    hits = column_or_1d(y_true) == column_or_1d(y_pred)
    ids = numbered(as_table(groups, len(hits)))[0]
    return float((np.bincount(ids, hits) / np.bincount(ids)).min())


def worst_group_rmse(y_true: ArrayLike, y_pred: ArrayLike, *, groups: ArrayLike | None = None) -> float:
    """The highest of the groups' root mean squared errors."""
    if groups is None:
        raise UserError(f"The worst group's error needs groups. {ROUTING}")
    check_consistent_length(y_true, y_pred)
    squares = (column_or_1d(y_true, dtype=np.float64) - column_or_1d(y_pred, dtype=np.float64)) ** 2
    ids = numbered(as_table(groups, len(squares)))[0]
    return float(np.sqrt((np.bincount(ids, squares) / np.bincount(ids)).max()))


with config_context(enable_metadata_routing=True):
    worst_group_scorer = make_scorer(worst_group_accuracy).set_score_request(groups=True)
    worst_group_rmse_scorer = make_scorer(worst_group_rmse, greater_is_better=False).set_score_request(
        groups=True
    )
