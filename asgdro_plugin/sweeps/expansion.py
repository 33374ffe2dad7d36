"""The jobs that a sweep's settings expand to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.run_config import CUSTOM
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.plan import dataset_of
from asgdro_plugin.runs.pruning import ONLY_PRUNED, search_rank
from asgdro_plugin.sweeps.experiment import Experiment
from asgdro_plugin.sweeps.job import SweepJob
from asgdro_plugin.sweeps.row import Row
from asgdro_plugin.sweeps.stored_jobs import StoredJobs
from asgdro_plugin.sweeps.variants import check_against_stored

MAX_JOBS = 100_000


@dataclass
class Expansion:
    stored: StoredJobs
    jobs: list[SweepJob]
    """Each once, checked, and a whole trial before the next."""
    waiting: int
    """The fresh trials whose search has not ended."""

    @property
    def has_fresh_trials(self) -> bool:
        return bool(self.waiting) or any(job.key.is_fresh for job in self.jobs)

    def store(self) -> None:
        """Write the sweep's manifest, with these as the jobs of its latest launch."""
        manifest = self.stored.manifest
        manifest.keys |= {job.folder.name: job.key for job in self.jobs}
        manifest.latest = [job.folder.name for job in self.jobs]
        manifest.write(self.stored.root)


def expand(
    experiments: Sequence[Experiment], stored: StoredJobs, max_jobs: int = MAX_JOBS, *, is_to_run: bool = True
) -> Expansion:
    """``is_to_run`` also refuses variants that do not go with the runs that the folder holds."""
    rows = [row for experiment in experiments for row in _rows(experiment, stored)]
    _check_names(rows)
    if (count := sum(row.size() for row in rows)) > max_jobs:
        raise UserError(
            f"The sweep has {count:,} jobs, over the limit of {max_jobs:,}. Narrow it, or raise --max_jobs."
        )
    searches = [(row, row.search(envs)) for row in rows for envs in row.settings.held_out(row.dataset)]
    jobs: list[SweepJob] = []
    waiting = 0
    for row, searched in searches:
        winner = winner_among(searched) if row.settings.n_fresh_trials else None
        jobs += [*searched, *(row.fresh_trials(winner) if winner else ())]
        waiting += 0 if winner else row.settings.n_fresh_trials
    jobs = _each_once(jobs)
    keys = {job.key.on_any_data for job in jobs}
    for row, searched in searches:
        if row.flags.variant and is_to_run:
            check_against_stored(row, searched, keys)
    for change in stored.changes():
        warn_once(change)
    return Expansion(stored, sorted(jobs, key=lambda job: job.key.trial.trial_seed), waiting)


def winner_among(jobs: Sequence[SweepJob]) -> SweepJob | None:
    """The best by validation score. None until each has finished or failed, as a draw that diverges does."""
    finished = [job for job in jobs if RunFolder(job.folder).is_finished]
    others = {job.folder for job in jobs} - {job.folder for job in finished}
    if not finished or not all(RunFolder(path).has_failed for path in others):
        return None
    winner = max(finished, key=lambda job: search_rank(RunFolder(job.folder).read_records(), job.folder))
    if RunFolder(winner.folder).read_records()[-1].get("pruned"):
        warn_once(f"The search of {winner.folder.name} has no winner. {ONLY_PRUNED}")
        return None
    if others:
        warn_once(f"{len(others)} job(s) of a search failed, such as {min(others).name}. The rest compete.")
    return winner


def _rows(experiment: Experiment, stored: StoredJobs) -> Iterator[Row]:
    for name in experiment.datasets:
        flags = Job(dataset=name, output_dir=stored.root, **experiment.job_flags())
        dataset = dataset_of(flags, experiment.hparams)
        for variant, written, settings in experiment.rows():
            algorithm = ALGORITHMS.find(written)
            named = replace(flags, dataset=dataset.name, algorithm=algorithm.__name__, variant=variant)
            yield Row(settings, named, dataset, algorithm, stored)


def _each_once(jobs: Sequence[SweepJob]) -> list[SweepJob]:
    found: dict[RunKey, SweepJob] = {}
    for job in jobs:
        first = found.setdefault(job.key if job.key.dataset == CUSTOM else job.key.on_any_data, job)
        if first.config.flags.data_dir != job.config.flags.data_dir:
            raise UserError(
                f"Two experiments run {job.config.flags.dataset} from different data folders. Use two sweeps."
            )
    return list(found.values())


def _check_names(rows: Sequence[Row]) -> None:
    seen: dict[tuple[str, str], Job] = {}
    for flags in (row.flags for row in rows):
        name = flags.algorithm if flags.variant is None else flags.variant
        twin = seen.setdefault((flags.dataset, name.casefold()), flags)
        if twin is not flags and (flags.variant or twin.variant):
            raise UserError(
                f"Two variants or algorithms on {flags.dataset} are named {name!r}. Rename one. Every "
                "experiment inherits a [[variant]], while an [[experiment.variant]] is for one alone."
            )
