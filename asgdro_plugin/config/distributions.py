"""A hyperparameter's default and the distribution that a random search draws it from, both as plain data."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from math import log10
from typing import Any, NamedTuple

import numpy as np

from asgdro_plugin.seeding import seed_hash

# For each kind of range: how it is written, and what it makes of a uniform number between its ends.
_RANGES: dict[str, tuple[str, Callable[[float], Any]]] = {
    "between": ("U({}, {})", float),
    "power_of_ten": ("10^U({}, {})", lambda number: 10**number),
    "near": ("the default × 10^U({}, {})", lambda number: 10**number),
    "whole_power_of_ten": ("int(10^U({}, {}))", lambda number: int(10**number)),
    "power_of_two": ("int(2^U({}, {}))", lambda number: int(2**number)),
}


class Distribution(NamedTuple):
    """The values to choose from if ``kind`` is ``one_of``, and otherwise the ends of a range."""

    kind: str
    values: tuple[Any, ...]
    settled: tuple[tuple[int, Any], ...] = ()
    """By seed, the draws that a sweep has made already from another range."""

    def sample(self, seed: int, default: Any) -> Any:
        for known, value in self.settled:
            if known == seed:
                return value
        if self.kind == "one_of":
            return self.values[_first_draw(seed, "choice", len(self.values))]
        centre = log10(default) if self.kind == "near" else 0
        low, high = self.values
        return _RANGES[self.kind][1](_first_draw(seed, "uniform", centre + low, centre + high))

    def __str__(self) -> str:
        if self.kind == "one_of":
            return ", ".join(map(str, self.values))
        return _RANGES[self.kind][0].format(*self.values)


@lru_cache(2**16)
def _first_draw(seed: int, method: str, *arguments: float) -> Any:
    """Seeding a generator is slow, and a sweep repeats each draw for every test domain."""
    return getattr(np.random.RandomState(seed), method)(*arguments)


class Choice(NamedTuple):
    """A hyperparameter's default, and its distribution if a random search draws it."""

    default: Any
    distribution: Distribution | None = None

    def drawn(self, name: str, seed: int) -> Any:
        if self.distribution is None:
            return self.default
        return self.distribution.sample(seed_hash(seed, name), self.default)


Space = Mapping[str, Choice]


def fixed(**defaults: Any) -> dict[str, Choice]:
    """Defaults that no search draws."""
    return {name: Choice(default) for name, default in defaults.items()}


def one_of(default: Any, *values: Any) -> Choice:
    return Choice(default, Distribution("one_of", values))


def between(default: float, low: float, high: float) -> Choice:
    return Choice(default, Distribution("between", (low, high)))


def power_of_ten(default: float, low: float, high: float) -> Choice:
    return Choice(default, Distribution("power_of_ten", (low, high)))


def power_of_two(default: int, low: float, high: float) -> Choice:
    return Choice(default, Distribution("power_of_two", (low, high)))


def near(default: float, low: float = -1, high: float = 0.5) -> Choice:
    """A range that follows the default: it times 10 to a power between ``low`` and ``high``."""
    return Choice(default, Distribution("near", (low, high)))


def draw(space: Space, hparams_seed: int = 0, trial_seed: int = 0) -> dict[str, Any]:
    """The defaults for ``hparams_seed`` 0, and otherwise the draw that DomainBed would make."""
    if hparams_seed == 0:
        return {name: choice.default for name, choice in space.items()}
    seed = seed_hash(hparams_seed, trial_seed)
    return {name: choice.drawn(name, seed) for name, choice in space.items()}
