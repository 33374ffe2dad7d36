"""A sweep's settings, and the jobs that they expand to. The jobs have DomainBed's seeds."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.launch.history import History, folder_name
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.flat_names import checked_overrides, read_by, traits_of
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.seeding import OWN, job_seed
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import dataset_of, plan

MAX_JOBS = 100_000
DEFAULT_DRAWS = 20
_OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_PASSED_TO_JOBS = {"data_dir", "steps", "checkpoint_freq", "holdout_fraction", "groupby", "download"}
_PASSED_TO_JOBS |= {"skip_model_save", "cache_dir", *Columns.__dataclass_fields__}


class Experiment(BaseModel):
    """Some data sets and algorithms, with the same search for each pair."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    datasets: Annotated[list[str], _OneOrMany, Field(min_length=1)]
    algorithms: Annotated[list[str], _OneOrMany, Field(min_length=1)] = ["ASGDRO"]
    n_trials: PositiveInt = 3
    n_hparams: PositiveInt | None = None
    n_hparams_from: NonNegativeInt = 0
    single_test_envs: bool = False
    test_envs: Annotated[list[int], _OneOrMany] | None = None
    hparams: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], _OneOrMany, Field(min_length=1)]] = {}
    data_dir: Path | None = None
    steps: PositiveInt | None = None
    checkpoint_freq: PositiveInt | None = None
    holdout_fraction: float = 0.2
    groupby: Annotated[tuple[str, ...], _OneOrMany] | None = None
    download: bool = False
    skip_model_save: bool = False
    cache_dir: Path | None = None
    path_column: str | None = None
    text_column: str | None = None
    feature_columns: Annotated[tuple[str, ...], _OneOrMany] | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    layout: str | None = None

    def draws(self) -> range:
        draws = range(self.n_hparams_from, self.n_hparams or (1 if self.grid else DEFAULT_DRAWS))
        if not draws:
            raise UserError(f"n_hparams_from is {draws.start}, so n_hparams must be above that. Raise it.")
        return draws

    def held_out(self, dataset: DatasetSpec) -> list[tuple[int, ...]]:
        if dataset.environments is None:
            return [()]
        every = range(len(dataset.environments))
        singles: list[tuple[int, ...]] = [(env,) for env in dict.fromkeys(self.test_envs or every)]
        if self.single_test_envs or self.test_envs or len(every) < 3:
            return singles
        return sorted([*singles, *combinations(every, 2)])

    def axes(self, dataset: DatasetSpec, algorithm: type[Algorithm]) -> dict[str, list[Any]]:
        """The grid, less what the algorithm does not read, so that ERM is not repeated for each rho."""
        return {name: values for name, values in self.grid.items() if name in read_by(algorithm, dataset)}

    def pairs(self, history: History) -> list["_Pair"]:
        shared, pairs = self.model_dump(include=_PASSED_TO_JOBS), []
        for name in self.datasets:
            job = Job(
                dataset=name, output_dir=history.root, hparams=json.dumps(self.hparams, default=str), **shared
            )
            dataset = dataset_of(job := replace(job, began_at=history.began_at(job)))
            for algorithm in map(ALGORITHMS.find, self.algorithms):
                named = replace(job, dataset=dataset.name, algorithm=algorithm.__name__)
                pairs.append(_Pair(self, named, dataset, algorithm))
        return pairs


class _Pair(NamedTuple):
    """One data set and algorithm of an experiment."""

    experiment: Experiment
    job: Job
    dataset: DatasetSpec
    algorithm: type[Algorithm]

    def size(self) -> int:
        experiment, draws = self.experiment, self.experiment.draws()
        points = prod(map(len, experiment.axes(self.dataset, self.algorithm).values()))
        return (
            experiment.n_trials * (draws.stop - draws.start) * len(experiment.held_out(self.dataset)) * points
        )


def expand(experiments: Sequence[Experiment], history: History, max_jobs: int = MAX_JOBS) -> list[Job]:
    """Each job once, checked, and a whole trial before the next."""
    pairs = [pair for experiment in experiments for pair in experiment.pairs(history)]
    if (count := sum(pair.size() for pair in pairs)) > max_jobs:
        raise UserError(
            f"The sweep has {count:,} jobs, over the limit of {max_jobs:,}. Narrow it, or raise --max_jobs."
        )
    jobs: dict[Path, Job] = {}
    for job in (job for pair in pairs for job in _jobs(pair, history)):
        if jobs.setdefault(job.output_dir, job).data_dir != job.data_dir:
            raise UserError(f"Two experiments run {job.dataset} from different data folders. Use two sweeps.")
    return sorted(jobs.values(), key=lambda job: job.trial_seed)


def _jobs(pair: _Pair, history: History) -> Iterator[Job]:
    experiment, job, dataset, algorithm = pair
    if twice := experiment.grid.keys() & experiment.hparams.keys():
        raise UserError(f"{min(twice)} is both in the grid and in hparams. Remove one.")
    fixed, axes = (
        checked_overrides(experiment.hparams, algorithm, dataset),
        experiment.axes(dataset, algorithm),
    )
    for name, values in experiment.grid.items():
        for value in values:
            checked_overrides({name: value}, algorithm, dataset)
    has_switch = any((needs := traits_of(n).only_if) and needs[0] in axes for n in algorithm.names())
    seeded_as = job.began_at or (OWN if dataset.is_own else dataset.name)
    for test_envs, point in product(experiment.held_out(dataset), product(*axes.values())):
        overrides = checked_overrides(fixed | dict(zip(axes, point, strict=True)), algorithm, dataset)
        hparams = json.dumps(overrides, sort_keys=True) if overrides else None
        checked = plan(template := replace(job, test_envs=test_envs, hparams=hparams))
        if (inert := checked.algorithm.inert() & axes.keys()) and not has_switch:
            raise UserError(f"The grid's {min(inert)} has no effect with these settings. Remove it.")
        stem = history.stem(template, checked)
        for trial, draw in product(range(experiment.n_trials), experiment.draws()):
            seed = job_seed(seeded_as, job.algorithm, list(test_envs), draw, trial)
            folder = history.root / folder_name(f"{stem}_draw{draw}_trial{trial}")
            yield replace(template, output_dir=folder, trial_seed=trial, hparams_seed=draw, seed=seed)
