"""Choosing among a run's evaluations, by its validation data alone."""

import math
from collections.abc import Sequence

import numpy as np

from asgdro_plugin.data.metrics import Metric
from asgdro_plugin.training.records import Record, metric_in


def selection_metric(record: Record) -> Metric:
    return metric_in(record["selection_keys"][0])


def validation_value(record: Record) -> float | None:
    """The mean of the keys that the record names, or None if that is undefined."""
    values = [record[key] for key in record["selection_keys"]]
    if None in values:
        return None
    mean = float(values[0] if len(values) == 1 else np.mean(values))
    return None if math.isnan(mean) else mean


def validation_score(record: Record) -> float:
    """``validation_value``, signed so that higher is better. An undefined one loses to any other."""
    value = validation_value(record)
    if value is None:
        return -math.inf
    return value if selection_metric(record).higher_is_better else -value


def selected_record(records: Sequence[Record]) -> Record:
    """The earliest of the best, as in DomainBed."""
    return max(records, key=validation_score)
