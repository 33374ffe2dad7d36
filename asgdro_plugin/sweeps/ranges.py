"""A user's own ranges for a random search."""

import math
from typing import Any, get_args

import numpy as np

from asgdro_plugin.config.fields import Settings
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.seeding import seed_hash

KINDS = ("log", "uniform", "choice")


class Range:
    def __init__(self, name: str, written: Any, owner: type[Settings]) -> None:
        if not (isinstance(written, dict) and len(written) == 1 and isinstance(*written.values(), list)):  # type: ignore[call-arg]
            raise UserError(
                f"search.{name} is {written!r}. Write {{ log = [LOW, HIGH] }}, {{ uniform = [LOW, HIGH] }} "
                "or { choice = [A, B] }."
            )
        ((kind, self.values),) = written.items()
        self._name, self._kind = name, match_name(f"kind of range for {name}", kind, KINDS)
        annotation = owner.model_fields[name].annotation
        self._is_whole = int in _types_in(annotation) and float not in _types_in(annotation)
        if self._kind == "choice":
            if not self.values:
                raise UserError(f"The range of {name} is empty. List the values to choose from.")
        elif len(self.values) != 2 or not all(type(end) in (int, float) for end in self.values):
            raise UserError(f"The {self._kind} range of {name} is {self.values!r}. Give two numbers.")
        elif not self.values[0] < self.values[1]:
            raise UserError(
                f"The range of {name}, {self.values!r}, is empty. Give its low end, then a higher."
            )
        elif self._kind == "log" and self.values[0] <= 0:
            raise UserError(
                f"The log range of {name} starts at {self.values[0]}. Give values above 0, not exponents."
            )

    def drawn(self, draw: int) -> Any:
        """The same in every trial and variant, so that they try the same points."""
        random = np.random.RandomState(seed_hash("search", self._name, draw))
        if self._kind == "choice":
            return self.values[random.randint(len(self.values))]
        low, high = self.values[0], self.values[1] + self._is_whole
        value = (
            random.uniform(low, high) if self._kind == "uniform" else low * (high / low) ** random.uniform()
        )
        # Few digits keep a job's name the same on machines that round differently.
        return math.floor(value) if self._is_whole else min(max(float(f"{value:.4g}"), low), high)


def _types_in(annotation: Any) -> list[Any]:
    return [annotation, *(inner for part in get_args(annotation) for inner in _types_in(part))]
