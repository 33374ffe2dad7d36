"""A record: one evaluation of a run, under DomainBed's flat keys. Only this module spells or reads them."""

import re
from functools import cache
from itertools import count, takewhile
from typing import Any

from asgdro_plugin.data.grouped import GroupedData, Role
from asgdro_plugin.data.metrics import Metric, metric_named

Record = dict[str, Any]
STANDARD_METRICS = ("acc", "worst_group_acc")
SMOOTHED = "smoothed_acc"
OFFSETS = "class_offsets"
"""A record that has them was fitted on validation data, so its figures there are optimistic."""
_SPLIT = r"env\d+_[a-z]+|(?:id_)?(?:val|test)"


def key_of(split: str, metric: str) -> str:
    return f"{split}_{metric}"


def domain_key(environment: int, part: str) -> str:
    """The key of a domain's accuracy on its part ``in`` or ``out``."""
    return f"env{environment}_{part}_acc"


def count_domains(record: Record) -> int:
    return sum(1 for _ in takewhile(lambda i: domain_key(i, "out") in record, count()))


def description_of(data: GroupedData, *, is_smoothed: bool = False) -> Record:
    """What each record says of its data, so that a report needs no data set."""
    metric = SMOOTHED if is_smoothed else data.selection_metric
    keys = [key_of(name, metric) for name in data.with_role(Role.VALIDATION)]
    if data.environments:
        return {"selection_keys": keys, "environments": list(data.environments)}
    return {"selection_keys": keys, "headline": list(data.headline)}


@cache
def metric_in(key: str) -> Metric:
    """The metric of a key, which may begin with a split."""
    return metric_named(re.sub(rf"^({_SPLIT})_", "", key))


def headline_of(record: Record) -> list[str]:
    """The metrics that a report's table shows, for fixed splits."""
    return list(record.get("headline", STANDARD_METRICS))


def headline_keys(record: Record) -> list[str]:
    """The keys of the headline and the standard metrics, on every split."""
    metrics = "|".join(map(re.escape, [*headline_of(record), *STANDARD_METRICS]))
    return sorted(key for key in record if re.fullmatch(rf"({_SPLIT})_({metrics})", key))


def is_of_domain(key: str, environment: int) -> bool:
    return key.startswith(f"env{environment}_")


def split_and_metric(record: Record, column: str) -> tuple[str, Metric]:
    """A table's column may be of a further test split: `no_head_acc_wg` is `test_no_head`'s `acc_wg`."""
    for name in ("worst_group_acc", "acc_wg", "acc"):
        split = key_of("test", column).removesuffix(f"_{name}")
        if column.endswith(f"_{name}") and key_of(split, "group_accs") in record:
            return split, metric_named(name)
    return "test", metric_named(column)


def worst_group_in(record: Record, split: str) -> str | None:
    if errors := record.get(key_of(split, "group_rmses")):
        return str(max(errors, key=errors.__getitem__))
    accuracies = group_accuracies_in(record, split)
    return min(accuracies, key=accuracies.__getitem__, default=None)


def group_accuracies_in(record: Record, split: str) -> dict[str, float]:
    """By group. They are of inferred groups where the split has no true ones."""
    return record.get(key_of(split, "group_accs")) or record.get(key_of(split, "inferred_group_accs")) or {}
