"""``Schema``: what each column of a user's data is. A run stores it, and reads all later data by it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from asgdro_plugin.data.grouped import Task

NUMBER, DATE, CATEGORY, CLASS = "number", "date", "category", "class"
ARRAY = "array"
"""The type of an ``.npz`` file's ``features``, which holds all of a row's numbers."""
_IN_TASK = ("class_names", "group_names", "encoding")


@dataclass(frozen=True)
class Schema:
    """Columns go by their titles. A folder of domains has none."""

    inputs: Mapping[str, str] = field(default_factory=dict)
    """Each with its type: a feature's, or else ``path``, ``text`` and the like."""
    labels: Sequence[str] = ()
    """One column, or one of zeros and ones for each class."""
    target: str = CLASS
    """``CLASS`` or ``NUMBER``."""
    groups: Sequence[str] = ()
    split: str | None = None
    entity: str | None = None
    left_out: Mapping[str, str] | None = field(default_factory=dict)
    """Each with the reason. None for a run that does not record them."""
    day_first: Mapping[str, bool] = field(default_factory=dict)
    """For dates that were written like 31/12/2020 or 12/31/2020, which of the two."""
    had_decimal_comma: bool = False
    keeps_copies_together: bool = True
    class_names: Sequence[str] = ()
    group_names: Sequence[str] = ()
    encoding: dict[str, Any] | None = None
    """What was learnt from the training rows to turn inputs into tensors."""

    @classmethod
    def of(cls, task: Task) -> "Schema | None":
        """None for a named data set."""
        if task.schema is None:
            return None
        return cls(**task.schema, **{name: getattr(task, name) for name in _IN_TASK})

    def for_task(self) -> dict[str, Any]:
        """As plain data, without what a ``Task`` holds anyway."""
        return {name: value for name, value in asdict(self).items() if name not in _IN_TASK}

    def of_type(self, *types: str) -> list[str]:
        return [title for title, own in self.inputs.items() if own in types]

    @property
    def titles(self) -> list[str]:
        """Those of the columns that are read."""
        return [*self.inputs, *self.labels, *self.groups, *filter(None, [self.split, self.entity])]

    def columns(self) -> list[dict[str, str]]:
        """A line for each role of each column, to show."""
        label_type = self.target if len(self.labels) == 1 else "0 or 1"
        found = [
            *((title, "label", label_type, "") for title in self.labels),
            *((title, "group", CATEGORY, "") for title in self.groups),
            *((title, "split", CATEGORY, "") for title in filter(None, [self.split])),
            *((title, "entity", CATEGORY, "") for title in filter(None, [self.entity])),
            *((title, "left out", "", reason) for title, reason in (self.left_out or {}).items()),
            *((title, "input", own, "") for title, own in self.inputs.items()),
        ]
        return [dict(zip(("column", "role", "type", "reason"), line, strict=True)) for line in found]
