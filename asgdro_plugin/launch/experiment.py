"""A sweep's settings."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError, composed
from asgdro_plugin.training.job import Tracker

DEFAULT_DRAWS, DEFAULT_TRIALS = 20, 3
BY_NAME = ("hparams", "grid", "search")
_OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """``hparams``, ``grid`` and ``search`` are merged by name. One that ``over`` sets leaves the others."""
    values = {**base, **over}
    if all(isinstance(layer.get(key, {}), dict) for layer in (base, over) for key in BY_NAME):
        taken = {name for key in BY_NAME for name in over.get(key, {})}
        for key in BY_NAME:
            values[key] = {n: v for n, v in base.get(key, {}).items() if n not in taken} | over.get(key, {})
    return values


class Searching(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    hparams: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], _OneOrMany, Field(min_length=1)]] = {}
    search: dict[str, Any] = {}
    n_hparams: PositiveInt | None = None


class Variant(Searching):
    """One row of a report."""

    name: str
    algorithm: str

    @property
    def title(self) -> str:
        return composed(self.name.strip())


class Experiment(Searching):
    """Some data sets and algorithms, with the same search for each pair."""

    datasets: Annotated[list[str], _OneOrMany, Field(min_length=1)]
    algorithms: Annotated[list[str], _OneOrMany, Field(min_length=1)] = ["ASGDRO"]
    variant: list[Variant] = []
    n_trials: PositiveInt | None = None
    n_fresh_trials: NonNegativeInt = 0
    prune: bool = False
    n_hparams_from: NonNegativeInt = 0
    single_test_envs: bool = False
    test_envs: Annotated[list[int], _OneOrMany] | None = None
    data_dir: Path | None = None
    steps: PositiveInt | None = None
    checkpoint_freq: PositiveInt | None = None
    holdout_fraction: float = 0.2
    groupby: Annotated[tuple[str, ...], _OneOrMany] | None = None
    download: bool = False
    skip_model_save: bool = False
    cache_dir: Path | None = None
    log: Annotated[tuple[Tracker, ...], _OneOrMany] | None = None
    path_column: str | None = None
    text_column: str | None = None
    feature_columns: Annotated[tuple[str, ...], _OneOrMany] | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    layout: str | None = None

    def rows(self) -> Iterator[tuple[str | None, str, "Experiment"]]:
        """Each variant's name, its algorithm and its settings. ``algorithms`` have no name of their own."""
        if not self.variant or "algorithms" in self.model_fields_set:
            yield from ((None, algorithm, self) for algorithm in self.algorithms)
        for variant in self.variant:
            own = variant.model_dump(exclude_unset=True, exclude={"name", "algorithm"})
            settings = self.model_copy(update=merged(self.model_dump(include=set(BY_NAME)), own))
            if self.grid and not (settings.n_hparams or settings.search):  # It may have fixed the last axis.
                settings = settings.model_copy(update={"n_hparams": 1})
            yield variant.title, variant.algorithm, settings

    def trials(self) -> range:
        if self.n_fresh_trials and self.n_trials not in (None, 1):
            raise UserError(
                f"With n_fresh_trials the search takes one trial, but n_trials is {self.n_trials}. Remove it."
            )
        return range(self.n_trials or (1 if self.n_fresh_trials else DEFAULT_TRIALS))

    def draws(self) -> range:
        draws = range(
            self.n_hparams_from, self.n_hparams or (1 if self.grid and not self.search else DEFAULT_DRAWS)
        )
        if not draws:
            raise UserError(f"n_hparams_from is {draws.start}, so n_hparams must be above that. Raise it.")
        return draws

    def held_out(self, dataset: DatasetSpec) -> list[tuple[int, ...]]:
        if dataset.environments is None:
            return [()]
        every = range(len(dataset.environments))
        singles: list[tuple[int, ...]] = [(env,) for env in dict.fromkeys(self.test_envs or every)]
        if self.single_test_envs or self.test_envs or self.n_fresh_trials or len(every) < 3:
            return singles
        return sorted([*singles, *combinations(every, 2)])
