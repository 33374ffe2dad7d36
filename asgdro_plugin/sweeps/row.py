"""One row of a sweep: a variant or an algorithm on one data set, with the jobs of its search."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.hparam_names import (
    checked_overrides,
    owner_of,
    read_by,
    todays_defaults,
    traits_of,
)
from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.resolve import Defaults, resolve, sweep_seed
from asgdro_plugin.config.run_config import FlagDefaults, RunConfig, steering_in
from asgdro_plugin.config.run_key import RunKey, short_digest
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs import migration
from asgdro_plugin.runs.plan import Plan, plan
from asgdro_plugin.sweeps.experiment import BY_NAME, Experiment
from asgdro_plugin.sweeps.job import SweepJob
from asgdro_plugin.sweeps.ranges import Range
from asgdro_plugin.sweeps.stored_jobs import StoredJobs, folder_label


class _Template(NamedTuple):
    """One point of a search, checked. Its jobs differ from it in their draw and their trial."""

    flags: Job
    plan: Plan
    defaults: Defaults
    data: str


@dataclass(frozen=True)
class Row:
    settings: Experiment
    flags: Job
    """Those that all its jobs share."""
    dataset: DatasetSpec
    algorithm: type[Algorithm]
    stored: StoredJobs

    def size(self) -> int:
        """Its number of jobs at most, worked out without making any."""
        settings, draws = self.settings, self.settings.draws()
        searched = settings.trials().stop * (draws.stop - draws.start) * prod(map(len, self._axes.values()))
        return (searched + settings.n_fresh_trials) * len(settings.held_out(self.dataset))

    def search(self, test_envs: tuple[int, ...]) -> list[SweepJob]:
        flags = replace(self.flags, test_envs=test_envs)
        if self.settings.prune:  # Each row has its own rivals, and so the same budget as any other.
            flags = replace(flags, prune="rivals")
        # A point of `search` has the defaults for all else.
        draws = [0] if self.settings.search else self.settings.draws()
        places = list(product(self.settings.trials(), draws))
        jobs = [job for point in self._points for job in self._jobs(self._template(flags, point), places)]
        return self._as_rivals(jobs) if self.settings.prune else jobs

    def fresh_trials(self, winner: SweepJob) -> Iterator[SweepJob]:
        """Another trial would draw other values, so those of the winner are stated."""
        config = winner.config
        stated = parse_json(config.flags.hparams) | {name: config.hparams[name] for name in config.drawn}
        flags = replace(self.flags, test_envs=config.test_envs, fresh_trial=True)
        trials = range(1, 1 + self.settings.n_fresh_trials)
        return self._jobs(self._template(flags, stated), product(trials, [0]))

    def possible_keys(self, others: Sequence[RunKey]) -> set[RunKey]:
        """Its keys at the draws and trials of ``others``, had its search as many more points as those are."""
        draws = {"n_hparams_from": 0, "n_hparams": self.settings.draws().stop + len(others)}
        wider = replace(self, settings=self.settings.model_copy(update=draws))
        flags = replace(self.flags, test_envs=others[0].test_envs)
        places = {(key.trial.trial_seed, key.draw) for key in others}
        templates = (self._template(flags, point) for point in wider._points)
        return {RunKey.of(self._config(template, *place)) for template in templates for place in places}

    @cached_property
    def _axes(self) -> dict[str, list[Any]]:
        """The grid, less what the algorithm does not read, so that ERM is not repeated for each rho."""
        readers = read_by(self.algorithm, self.dataset)
        return {name: values for name, values in self.settings.grid.items() if name in readers}

    @cached_property
    def _points(self) -> list[dict[str, Any]]:
        """What the grid and the user's ranges set, for each point of the search."""
        settings, readers = self.settings, read_by(self.algorithm, self.dataset)
        _check_each_name_is_set_once(settings)
        ranges = {
            n: Range(n, written, readers.get(n) or owner_of(n)) for n, written in settings.search.items()
        }
        for name, values in [*settings.grid.items(), *((name, each.values) for name, each in ranges.items())]:
            for value in values:
                checked_overrides({name: value}, self.algorithm, self.dataset)
        drawn = [
            {name: each.drawn(draw) for name, each in ranges.items() if name in readers}
            for draw in (settings.draws() if ranges else [0])
        ]
        distinct = {repr(values): values for values in drawn}.values()
        grid = [dict(zip(self._axes, values, strict=True)) for values in product(*self._axes.values())]
        return [values | point for values in distinct for point in grid]

    def _template(self, flags: Job, point: Mapping[str, Any]) -> _Template:
        hparams, further = migration.split_sweep_hparams({**self.settings.hparams, **point})
        overrides = checked_overrides(hparams, self.algorithm, self.dataset)
        flags = replace(flags, hparams=json.dumps(overrides, sort_keys=True) if overrides else None)

        def defaults_of(
            algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any]
        ) -> Defaults:
            return self.stored.defaults.of(algorithm, dataset, {**steering, **further})

        checked = plan(flags, self.dataset, defaults_of)
        checked = replace(checked, config=checked.config.at_commits(self.stored.commits))
        if not flags.fresh_trial:
            self._check_point_has_effect(checked.algorithm, point)
        defaults = defaults_of(self.algorithm, self.dataset, steering_in(checked.config.asked))
        return _Template(flags, checked, defaults, self.stored.data_of(checked))

    def _check_point_has_effect(self, algorithm: Algorithm, point: Mapping[str, Any]) -> None:
        conditions = filter(None, (traits_of(name).only_if for name in algorithm.names()))
        varies_a_switch = any(switch in point for switch, _ in conditions)
        if (inert := algorithm.inert() & point.keys()) and not varies_a_switch:
            where = "grid" if min(inert) in self._axes else "search"
            raise UserError(f"The {where}'s {min(inert)} has no effect with these settings. Remove it.")

    def _config(self, template: _Template, trial: int, draw: int) -> RunConfig:
        flags = replace(template.flags, trial_seed=trial, hparams_seed=draw)
        # With seed 0 the trial alone seeds a run, so rows share their split, first weights and batches.
        if not (self.dataset.is_custom or flags.variant or "variant" in self.settings.model_fields_set):
            flags = replace(flags, seed=sweep_seed(flags))
        checked = template.plan.config
        config = resolve(flags, self.dataset, checked.asked, template.defaults)
        return replace(config, weights=checked.weights, twins=checked.twins)

    def _jobs(self, template: _Template, places: Iterable[tuple[int, int]]) -> Iterator[SweepJob]:
        """``places`` are pairs of a trial and a draw."""
        label, pinned = self._label(template), self._pinned(template)
        for trial, draw in places:
            config = self._config(template, trial, draw)
            key = RunKey.of(config, template.data)
            name = self.stored.name_of(key, Plan(config, self.dataset), f"{label}_draw{draw}_trial{trial}")
            begun = self.stored.runs.get(name)
            seed = (begun.config if begun else config).flags.seed
            flags = replace(config.flags, output_dir=self.stored.root / name, seed=seed)
            yield SweepJob(replace(config, flags=flags), key, pinned)

    def _label(self, template: _Template) -> str:
        flags = template.plan.config.flags
        key = RunKey.of(template.plan.config, template.data if self.dataset.is_custom else "")
        held_out = "test" + "-".join(map(str, flags.test_envs)) if flags.test_envs else ""
        title = flags.variant or flags.algorithm
        return folder_label(Path(flags.dataset).stem, title, held_out, short_digest(repr(key))[:8])

    def _pinned(self, template: _Template) -> frozenset[str]:
        """What a command must state to get the sweep's defaults. Stating a network may steer further ones."""
        config, space = template.plan.config, template.defaults.space
        pinned = set[str]()
        while True:
            stated = {name: config.hparams[name] for name in {*config.asked, *pinned}}
            todays = todays_defaults(self.algorithm, self.dataset, steering_in(stated)).space
            more = {name for name in space if space[name] != todays[name]} - stated.keys()
            if not more:
                lengths = zip(
                    FlagDefaults._fields, template.defaults.flags, self.dataset.flag_defaults, strict=True
                )
                return frozenset(pinned | {name for name, kept, todays in lengths if kept != todays})
            pinned |= more

    def _as_rivals(self, jobs: list[SweepJob]) -> list[SweepJob]:
        """The jobs of a pruned search share a name: the one that any has begun with."""
        begun = (self.stored.runs.get(job.folder.name) for job in jobs)
        names = (run.config.flags.prune for run in begun if run and run.config.flags.prune)
        first = jobs[0]
        data = first.key.data if self.dataset.is_custom else first.key.dataset
        shared = [
            data,
            first.key.algorithm,
            first.key.variant,
            first.config.conditions,
            self.settings.hparams,
        ]
        name = next(
            names, short_digest(json.dumps([*shared, first.config.groupby], sort_keys=True, default=str))
        )
        return [
            replace(job, config=replace(job.config, flags=replace(job.config.flags, prune=name)))
            for job in jobs
        ]


def _check_each_name_is_set_once(settings: Experiment) -> None:
    counts = Counter(name for key in BY_NAME for name in getattr(settings, key))
    for name in (name for name, count in counts.items() if count > 1):
        last, first = [key for key in BY_NAME if name in getattr(settings, key)][:2]
        raise UserError(f"{name} is both in the {first} and in {last}. Remove one.")
