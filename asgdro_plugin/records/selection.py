"""Which of a run's records is its best, going by validation scores alone."""

import math
from collections.abc import Sequence

import numpy as np

from asgdro_plugin.records.run_folder import Record


def validation_score(record: Record) -> float:
    """The mean of the keys that the record names. An undefined score loses to any other."""
    values = [record[key] for key in record["selection_keys"]]
    score = math.nan if None in values else float(np.mean(values))
    return -math.inf if math.isnan(score) else score


def selected_record(records: Sequence[Record]) -> Record:
    """The earliest of the best, as in DomainBed."""
    return max(records, key=validation_score)
