"""A record's scores: which record is a run's best, and how a score is shown."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asgdro_plugin.records.run_folder import Record

METRIC_NAMES = {
    **dict.fromkeys(["acc", "acc_avg"], "accuracy"),
    **dict.fromkeys(["worst_group_acc", "acc_wg"], "worst-group accuracy"),
    "worst_inferred_group_acc": "accuracy of the worst inferred group",
}
ONLY_PRUNED = (
    "Every finished draw was pruned, so those that led have failed or are unfinished. Launch again to finish "
    "them, or search in a new folder without the settings that fail."
)


def validation_score(record: Record) -> float:
    """The mean of the keys that the record names. An undefined score loses to any other."""
    values = [record[key] for key in record["selection_keys"]]
    score = math.nan if None in values else float(np.mean(values))
    return -math.inf if math.isnan(score) else score


def selected_record(records: Sequence[Record]) -> Record:
    """The earliest of the best, as in DomainBed."""
    return max(records, key=validation_score)


def search_rank(records: Sequence[Record], folder: Path) -> tuple[bool, float, str]:
    """Highest for the winner of a search. Launches and reports must break ties alike."""
    return not records[-1].get("pruned"), validation_score(selected_record(records)), folder.name


def display_scale(metric: str) -> int:
    """Records hold fractions, and people read percentages. Correlations and errors stay as they are."""
    return 100 if "acc" in metric or "F1" in metric else 1


def decimals(metric: str) -> int:
    return 1 if display_scale(metric) == 100 else 3


def shown(metric: str, value: float | None) -> str:
    return "undefined" if value is None else f"{display_scale(metric) * value:.{decimals(metric)}f}"


def metric_name(key: str) -> str:
    """In words, where we have some. ``key`` may begin with a split, as a record's does."""
    metric = re.sub(r"^(env\d+_[a-z]+|(id_)?(val|test))_", "", key)
    return METRIC_NAMES.get(metric, metric)


def in_words(key: str, value: float) -> str:
    return f"{metric_name(key)} {shown(key, value)}{'%' * (display_scale(key) == 100)}"


def split_and_score(record: Record, metric: str) -> tuple[str, str]:
    """A table's column may be of a further test split: `no_head_acc_wg` is `test_no_head`'s `acc_wg`."""
    for score in ("worst_group_acc", "acc_wg", "acc"):
        split = f"test_{metric}".removesuffix(f"_{score}")
        if metric.endswith(f"_{score}") and f"{split}_group_accs" in record:
            return split, score
    return "test", metric
