"""The jobs that a sweep's settings expand to."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.launch.experiment import BY_NAME, Experiment
from asgdro_plugin.launch.history import History, folder_name, stem_of
from asgdro_plugin.launch.ranges import Range
from asgdro_plugin.launch.variants import check_against_stored
from asgdro_plugin.launch.winners import winner_among
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.flat_names import checked_overrides, owner_of, read_by, traits_of
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.seeding import job_seed
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import dataset_of, plan

MAX_JOBS = 100_000
_PASSED_TO_JOBS = {"data_dir", "steps", "checkpoint_freq", "holdout_fraction", "groupby", "download"}
_PASSED_TO_JOBS |= {"skip_model_save", "cache_dir", "log", *Columns.__dataclass_fields__}


@dataclass
class Expansion:
    jobs: list[Job] = field(default_factory=list)
    """Each once, checked, and a whole trial before the next."""
    waiting: int = 0
    """The fresh trials whose search has not ended."""

    @property
    def has_fresh_trials(self) -> bool:
        return bool(self.waiting) or any(job.fresh_trial for job in self.jobs)


def expand(
    experiments: Sequence[Experiment], history: History, max_jobs: int = MAX_JOBS, *, is_to_run: bool = True
) -> Expansion:
    rows = [row for experiment in experiments for row in _rows(experiment, history)]
    _check_names(rows)
    if (count := sum(row.size() for row in rows)) > max_jobs:
        raise UserError(
            f"The sweep has {count:,} jobs, over the limit of {max_jobs:,}. Narrow it, or raise --max_jobs."
        )
    jobs, waiting, searches = dict[Path, Job](), 0, []
    for row in rows:
        for test_envs in row.settings.held_out(row.dataset):
            own = list(row.search(test_envs))
            if row.job.variant and is_to_run:
                searches.append((own, partial(row.wider_search, test_envs)))
            if row.settings.n_fresh_trials:
                fresh = list(row.fresh_trials(own))
                own, waiting = own + fresh, waiting + row.settings.n_fresh_trials - len(fresh)
            for job in own:
                if jobs.setdefault(job.output_dir, job).data_dir != job.data_dir:
                    raise UserError(
                        f"Two experiments run {job.dataset} from different data folders. Use two sweeps."
                    )
    listed = {stem_of(folder.name) for folder in jobs}
    for own, wider in searches:
        check_against_stored(own, wider, history, listed)
    return Expansion(sorted(jobs.values(), key=lambda job: job.trial_seed), waiting)


@dataclass(frozen=True)
class _Row:
    """One variant or algorithm on one data set."""

    settings: Experiment
    job: Job
    dataset: DatasetSpec
    algorithm: type[Algorithm]
    history: History

    @cached_property
    def _axes(self) -> dict[str, list[Any]]:
        """The grid, less what the algorithm does not read, so that ERM is not repeated for each rho."""
        return {
            n: values
            for n, values in self.settings.grid.items()
            if n in read_by(self.algorithm, self.dataset)
        }

    def size(self) -> int:
        settings, draws = self.settings, self.settings.draws()
        searched = settings.trials().stop * (draws.stop - draws.start) * prod(map(len, self._axes.values()))
        return (searched + settings.n_fresh_trials) * len(settings.held_out(self.dataset))

    @cached_property
    def _points(self) -> list[tuple[dict[str, Any], Sequence[int]]]:
        """What is set for some jobs, and their draws. A point of ``search`` has the defaults for all else."""
        settings, readers = self.settings, read_by(self.algorithm, self.dataset)
        places = {key: getattr(settings, key).keys() for key in BY_NAME}
        if twice := [
            name for name, n in Counter(name for names in places.values() for name in names).items() if n > 1
        ]:
            last, first = [key for key in BY_NAME if twice[0] in places[key]][:2]
            raise UserError(f"{twice[0]} is both in the {first} and in {last}. Remove one.")
        ranges = {
            n: Range(n, written, readers.get(n) or owner_of(n)) for n, written in settings.search.items()
        }
        for name, values in [*settings.grid.items(), *((name, each.values) for name, each in ranges.items())]:
            for value in values:
                checked_overrides({name: value}, self.algorithm, self.dataset)
        drawn = [
            {n: each.drawn(draw) for n, each in ranges.items() if n in readers}
            for draw in settings.draws()
            if ranges
        ]
        distinct = list({repr(values): values for values in drawn}.values()) or [{}]
        grid = [dict(zip(self._axes, values, strict=True)) for values in product(*self._axes.values())]
        return [
            (values | point, [0] if ranges else settings.draws()) for values in distinct for point in grid
        ]

    def search(self, test_envs: tuple[int, ...]) -> Iterator[Job]:
        job = replace(self.job, test_envs=test_envs)
        if self.settings.prune:  # Each row has its own rivals, and so the same budget as any other.
            shared, first = (
                replace(job, hparams=json.dumps(self._overrides(p))) for p in ({}, self._points[0][0])
            )
            job = replace(job, prune=self.history.stem(shared, plan(first, self.dataset)))
        for point, draws in self._points:
            yield from self._jobs(job, point, self.settings.trials(), draws)

    def wider_search(self, test_envs: tuple[int, ...], more: int) -> Iterator[Job]:
        draws = {"n_hparams_from": 0, "n_hparams": self.settings.draws().stop + more}
        return replace(self, settings=self.settings.model_copy(update=draws)).search(test_envs)

    def _overrides(self, point: dict[str, Any]) -> dict[str, Any]:
        return checked_overrides(self.settings.hparams | point, self.algorithm, self.dataset)

    def fresh_trials(self, searched: Sequence[Job]) -> Iterator[Job]:
        if winner := winner_among(searched):
            # Another trial would draw other values, so those of the winner are stated.
            values = plan(winner, self.dataset).hparams
            stated = json.loads(winner.hparams or "{}")
            if winner.hparams_seed:
                usual = plan(replace(winner, hparams_seed=0), self.dataset).hparams
                stated |= {name: value for name, value in values.items() if value != usual.get(name)}
            template = replace(self.job, test_envs=winner.test_envs, fresh_trial=True)
            yield from self._jobs(template, stated, range(1, 1 + self.settings.n_fresh_trials), [0])

    def _jobs(
        self, job: Job, point: dict[str, Any], trials: Sequence[int], draws: Sequence[int]
    ) -> Iterator[Job]:
        overrides = self._overrides(point)
        template = replace(job, hparams=json.dumps(overrides, sort_keys=True) if overrides else None)
        checked = plan(template, self.dataset)
        has_switch = any(
            (needs := traits_of(n).only_if) and needs[0] in point for n in self.algorithm.names()
        )
        if (inert := checked.algorithm.inert() & point.keys()) and not (has_switch or job.fresh_trial):
            where = "grid" if min(inert) in self._axes else "search"
            raise UserError(f"The {where}'s {min(inert)} has no effect with these settings. Remove it.")
        stem = folder_name(self.history.stem(template, checked))
        # With seed 0 the trial alone seeds a run, so rows share their split, first weights and batches.
        is_new = not job.began_at and ("variant" in self.settings.model_fields_set or self.dataset.is_own)
        is_paired = self.history.shares_seeds(stem, usually=is_new or bool(job.variant))
        for trial, draw in product(trials, draws):
            seed = job_seed(
                job.began_at or job.dataset, job.algorithm, list(job.test_envs or ()), draw, trial
            )
            folder = self.history.root / f"{stem}_draw{draw}_trial{trial}"
            yield replace(
                template,
                output_dir=folder,
                trial_seed=trial,
                hparams_seed=draw,
                seed=0 if is_paired else seed,
            )


def _rows(experiment: Experiment, history: History) -> Iterator[_Row]:
    shared, hparams = (
        experiment.model_dump(include=_PASSED_TO_JOBS),
        json.dumps(experiment.hparams, default=str),
    )
    for name in experiment.datasets:
        job = Job(dataset=name, output_dir=history.root, hparams=hparams, **shared)
        dataset = dataset_of(job := replace(job, began_at=history.began_at(job)))
        for variant, written, settings in experiment.rows():
            algorithm = ALGORITHMS.find(written)
            named = replace(job, dataset=dataset.name, algorithm=algorithm.__name__, variant=variant)
            yield _Row(settings, named, dataset, algorithm, history)


def _check_names(rows: Sequence[_Row]) -> None:
    seen: dict[tuple[str, str], Job] = {}
    for job in (row.job for row in rows):
        name = job.algorithm if job.variant is None else job.variant
        twin = seen.setdefault((job.dataset, name.casefold()), job)
        if twin is not job and (job.variant or twin.variant):
            raise UserError(
                f"Two variants or algorithms on {job.dataset} are named {name!r}. Rename one. Every "
                "experiment inherits a [[variant]], while an [[experiment.variant]] is for one alone."
            )
