"""A sweep's settings."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from asgdro_plugin.config.declaring import Flag, Section, values_of, with_lists
from asgdro_plugin.config.flags import SharedFlags
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError, composed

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


class Searching(BaseModel, frozen=True, extra="forbid"):
    """The settings that a variant may have of its own."""

    hparams: Annotated[
        dict[str, Any],
        Flag("""Hyperparameters for every job, as a JSON object such as '{"lr": 0.001}'.""", value="JSON"),
    ] = {}
    n_hparams: Annotated[
        PositiveInt | None,
        Flag(
            "How many settings each algorithm tries. 1 tries only the defaults. "
            "Without it 20, or 1 with a grid.",
            Section.SEARCH,
        ),
    ] = None
    grid: Annotated[
        dict[str, Annotated[list[Any], _OneOrMany, Field(min_length=1)]],
        Flag(
            """Values to try in every combination, such as '{"rho": [0.05, 0.5]}'.""",
            Section.SEARCH,
            value="JSON",
        ),
    ] = {}
    search: Annotated[
        dict[str, Any],
        Flag(
            """Ranges to draw from, such as '{"lr": {"log": [1e-5, 1e-2]}}'. """
            "The rest stays at its defaults.",
            Section.SEARCH,
            value="JSON",
        ),
    ] = {}


class Variant(Searching, frozen=True):
    """One row of a report."""

    name: str
    algorithm: str

    @property
    def title(self) -> str:
        return composed(self.name.strip())


class Experiment(Searching, SharedFlags, frozen=True):
    """Some data sets and algorithms, with the same search for each pair.

    Its fields are the keys of a sweep file and, but for ``variant``, flags of ``asgdro sweep``.
    """

    datasets: Annotated[
        list[str],
        Field(min_length=1),
        Flag(
            "Names, such as ColoredDigits or PACS, or the paths of your own tables or folders.",
            value="NAME_OR_PATH",
        ),
    ]
    algorithms: Annotated[
        list[str], Field(min_length=1), Flag("The algorithms to compare; `asgdro algorithms` lists them.")
    ] = ["ASGDRO"]
    variant: list[Variant] = []
    n_trials: Annotated[
        PositiveInt | None, Flag("How often each setting is repeated with other seeds. Without it, 3.")
    ] = None
    n_fresh_trials: Annotated[
        NonNegativeInt,
        Flag("Search on one trial, and then run its winner alone on this many others.", Section.SEARCH),
    ] = 0
    prune: Annotated[bool, Flag("Stop unpromising draws early, on validation data.", Section.SEARCH)] = False
    n_hparams_from: Annotated[
        NonNegativeInt,
        Flag("The first setting to try, counted from 0, so that a search can be shared out.", Section.SEARCH),
    ] = 0
    single_test_envs: Annotated[
        bool,
        Flag(
            "Hold out one domain at a time, not pairs as well. Only leave-one-out selection needs pairs.",
            Section.DOMAINS,
        ),
    ] = False
    test_envs: Annotated[
        list[int] | None,
        Flag("Hold out only these domains, numbered from 0, one at a time.", Section.DOMAINS),
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _with_lists(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return with_lists(cls, values)

    def job_flags(self) -> dict[str, Any]:
        """The keywords that each of its jobs gets."""
        return values_of(SharedFlags, self)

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
