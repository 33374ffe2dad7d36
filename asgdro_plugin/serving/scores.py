"""A model's scores by group: its accuracy, with the uncertainty, or its error."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from asgdro_plugin.data.grouped import Coded
from asgdro_plugin.data.names import in_order
from asgdro_plugin.data.small_groups import classes_of_groups, pooled_for_scores
from asgdro_plugin.intervals import Interval, Scored, exact_bounds, of_difference, of_minimum
from asgdro_plugin.serving.answers import Judged
from asgdro_plugin.serving.failures import FoundGroup
from asgdro_plugin.serving.quality import Quality

ALL = "All examples"


def totals(groups: Coded, values: Any = None) -> dict[str, Any]:
    """The sum of the values, or else the count, in each group that has examples."""
    number_of = {groups.names[number]: number for number in np.unique(groups.codes).tolist()}
    sums = np.bincount(groups.codes, values).tolist()
    return {name: sums[number_of[name]] for name in in_order(number_of)}


@dataclass(frozen=True, kw_only=True)
class _Scores:
    counts: Mapping[str, int]
    new_groups: Collection[str] = ()
    """Those that training never saw, where the groups are made as training's were."""
    left_out: int = 0
    """The number of examples that were not scored because a model was trained on them."""
    found_groups: Sequence[FoundGroup] | None = None
    against: Any = None
    """Another model's scores on the same examples."""
    judged: Judged = field(compare=False, repr=False)

    def _as_dict(self, *names: str) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in (*names, "counts", "worst_group", "left_out")}
        found["new_groups"] = list(self.new_groups)
        if self.found_groups is not None:
            found["found_groups"] = list(map(asdict, self.found_groups))
        return found | ({"against": self.against.as_dict()} if self.against else {})


@dataclass(frozen=True, kw_only=True)
class Evaluation(_Scores):
    """Accuracies are fractions. ``counts`` and ``hits`` are of the groups among which the worst is found."""

    hits: Mapping[str, int]
    small_groups: Mapping[str, tuple[int, int]]
    """The hits and the count of each group that was pooled with others."""
    pooled: Coded = field(compare=False, repr=False)

    @classmethod
    def of(cls, judged: Judged, *, pools: bool) -> "Evaluation":
        groups = pooled = judged.groups
        names = [*judged.answers.class_names, "unknown"]
        labels = np.where(judged.labels < 0, len(names) - 1, judged.labels)
        if pools and (classes := classes_of_groups(groups.codes, labels, len(groups.names))):
            pooled = pooled_for_scores(groups, classes, names)
        hits, alone = (
            {n: round(x) for n, x in totals(each, judged.hits).items()} for each in (pooled, groups)
        )
        small = {name: (alone[name], count) for name, count in totals(groups).items() if name not in hits}
        return cls(counts=totals(pooled), hits=hits, small_groups=small, judged=judged, pooled=pooled)

    @property
    def acc(self) -> float:
        return sum(self.hits.values()) / sum(self.counts.values())

    @property
    def acc_interval(self) -> Interval:
        return of_minimum([sum(self.hits.values())], [sum(self.counts.values())])

    @cached_property
    def group_accs(self) -> dict[str, float]:
        return {name: self.hits[name] / count for name, count in self.counts.items()}

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """Each group's own. That of the group which scored worst is no interval for the worst group."""
        lows, highs = exact_bounds(list(self.hits.values()), list(self.counts.values()))
        return dict(zip(self.counts, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))

    @property
    def worst_group(self) -> str:
        return min(self.group_accs, key=self.group_accs.__getitem__)

    @property
    def worst_group_acc(self) -> float:
        return self.group_accs[self.worst_group]

    @property
    def worst_group_interval(self) -> Interval:
        """For the lowest of the groups' true accuracies, whichever group has it."""
        return of_minimum(list(self.hits.values()), list(self.counts.values()))

    @cached_property
    def class_accs(self) -> dict[str, float]:
        known = self.judged.labels >= 0
        classes = Coded(self.judged.labels[known], self.judged.answers.class_names)
        hits = totals(classes, self.judged.hits[known])
        return {name: hits[name] / count for name, count in totals(classes).items()}

    @property
    def worst_class(self) -> str | None:
        return min(self.class_accs, key=self.class_accs.__getitem__, default=None)

    @property
    def worst_class_acc(self) -> float | None:
        return min(self.class_accs.values(), default=None)

    @cached_property
    def rows_by_attribute(self) -> dict[str, Any]:
        """The positions of all examples, and of each group's, with its classes together."""
        rows = {ALL: np.arange(len(self.judged.labels))}
        if attributes := self.judged.attributes:
            order = np.argsort(attributes.codes, kind="stable")
            numbers, starts = np.unique(attributes.codes[order], return_index=True)
            own = dict(zip((attributes.names[n] for n in numbers), np.split(order, starts[1:]), strict=True))
            rows |= {name + " " * (name == ALL): own[name] for name in in_order(own)}
        return rows

    @cached_property
    def by_group(self) -> dict[str, Quality]:
        """For each of ``rows_by_attribute``."""
        found = {}
        for name, rows in self.rows_by_attribute.items():
            own, labels = self.judged.answers.at(rows), self.judged.labels[rows]
            found[name] = Quality.of(own.class_names, labels, own.predictions, own.scores, own.risks)
        return found

    @cached_property
    def differences(self) -> dict[str, tuple[float, Interval]]:
        """With ``against``, this model's lead in the worst group's accuracy and in all, and its interval."""
        found = {}
        if self.against:
            for name, groups in [("worst_group_acc", self.pooled.codes), ("acc", 0 * self.pooled.codes)]:
                both = (Scored.of(groups, each.judged.hits) for each in (self, self.against))
                found[name] = getattr(self, name) - getattr(self.against, name), of_difference(*both)
        return found

    def as_dict(self) -> dict[str, Any]:
        found = self._as_dict(
            *("acc", "worst_group_acc", "group_accs", "intervals", "acc_interval", "worst_group_interval"),
            *("worst_class", "worst_class_acc", "small_groups", *["differences"] * bool(self.against)),
        )
        return found | {"by_group": {name: asdict(quality) for name, quality in self.by_group.items()}}

    def to_frame(self) -> Any:
        """A DataFrame with a row for each group."""
        import pandas

        new, titles = set(self.new_groups), ["group", "count", "acc", "low", "high", "is_new"]
        rows = [
            (n, size, self.group_accs[n], *self.intervals[n], n in new) for n, size in self.counts.items()
        ]
        return pandas.DataFrame(rows, columns=titles).set_index("group")


@dataclass(frozen=True, kw_only=True)
class RegressionEvaluation(_Scores):
    """Errors are in the label's unit. rmse is the root mean squared error, and mae the mean absolute one."""

    squared_errors: Mapping[str, float]
    absolute_errors: Mapping[str, float]
    """These two are sums."""

    @classmethod
    def of(cls, judged: Judged) -> "RegressionEvaluation":
        groups, errors = judged.groups, np.abs(judged.answers.predictions.astype(np.float64) - judged.labels)
        squares, sizes = totals(groups, errors**2), totals(groups, errors)
        return cls(counts=totals(groups), squared_errors=squares, absolute_errors=sizes, judged=judged)

    @property
    def rmse(self) -> float:
        return math.sqrt(sum(self.squared_errors.values()) / sum(self.counts.values()))

    @property
    def mae(self) -> float:
        return sum(self.absolute_errors.values()) / sum(self.counts.values())

    @cached_property
    def group_rmses(self) -> dict[str, float]:
        return {name: math.sqrt(self.squared_errors[name] / count) for name, count in self.counts.items()}

    @cached_property
    def group_maes(self) -> dict[str, float]:
        return {name: self.absolute_errors[name] / count for name, count in self.counts.items()}

    @property
    def worst_group(self) -> str:
        return max(self.group_rmses, key=self.group_rmses.__getitem__)

    @property
    def worst_group_rmse(self) -> float:
        return self.group_rmses[self.worst_group]

    def as_dict(self) -> dict[str, Any]:
        return self._as_dict("worst_group_rmse", "rmse", "mae", "group_rmses", "group_maes")

    def to_frame(self) -> Any:
        """A DataFrame with a row for each group."""
        import pandas

        frame = pandas.DataFrame({"count": self.counts, "rmse": self.group_rmses, "mae": self.group_maes})
        return frame.assign(is_new=frame.index.isin(self.new_groups)).rename_axis("group")


Scores = Evaluation | RegressionEvaluation
