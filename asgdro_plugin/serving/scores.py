"""A model's accuracy by group, with its uncertainty."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

Interval = tuple[float, float]
TAIL = 0.025


def exact_intervals(hits: list[int], counts: list[int]) -> list[Interval]:
    """Clopper and Pearson's, at 95%. They hold for the smallest groups, which matter most here."""
    right, wrong = np.array(hits), np.array(counts) - hits
    low, high = stats.beta.ppf(TAIL, right, wrong + 1), stats.beta.ppf(1 - TAIL, right + 1, wrong)
    return list(zip(np.nan_to_num(low, nan=0).tolist(), np.nan_to_num(high, nan=1).tolist(), strict=True))


@dataclass(frozen=True)
class Evaluation:
    """Accuracies are fractions."""

    counts: Mapping[str, int]
    hits: Mapping[str, int]
    new_groups: Collection[str]
    """Those that training never saw, where the groups are made as training's were."""

    @property
    def acc(self) -> float:
        return sum(self.hits.values()) / sum(self.counts.values())

    @property
    def acc_interval(self) -> Interval:
        return exact_intervals([sum(self.hits.values())], [sum(self.counts.values())])[0]

    @cached_property
    def group_accs(self) -> dict[str, float]:
        return {name: self.hits[name] / count for name, count in self.counts.items()}

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        ends = exact_intervals([self.hits[name] for name in self.counts], list(self.counts.values()))
        return dict(zip(self.counts, ends, strict=True))

    @property
    def worst_group(self) -> str:
        return min(self.group_accs, key=self.group_accs.__getitem__)

    @property
    def worst_group_acc(self) -> float:
        return self.group_accs[self.worst_group]

    def as_dict(self) -> dict[str, Any]:
        names = ("acc", "worst_group_acc", "group_accs", "counts", "intervals", "acc_interval", "worst_group")
        return {name: getattr(self, name) for name in names} | {"new_groups": list(self.new_groups)}

    def to_frame(self) -> Any:
        """A DataFrame with a row for each group."""
        import pandas

        new = set(self.new_groups)
        rows = [
            (n, count, self.group_accs[n], *self.intervals[n], n in new) for n, count in self.counts.items()
        ]
        return pandas.DataFrame(rows, columns=["group", "count", "acc", "low", "high", "is_new"]).set_index(
            "group"
        )
