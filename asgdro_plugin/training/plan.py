"""The checked plan that follows from a run's flags. It needs no torch, so mistakes show at once."""

import logging
import math
import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.registry import find_dataset
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.errors import UserError, check_least, match_name, require_extra, warn_once
from asgdro_plugin.hparams import draw, fixed, parse_json
from asgdro_plugin.hub import OWN_MODULE
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.flat_names import checked_overrides, read_by, traits_of
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.methods.schedule import Schedule
from asgdro_plugin.models.settings import OF_OUR_NETWORKS
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.records.sweep_folder import defaults_version_of
from asgdro_plugin.seeding import replicate_number
from asgdro_plugin.training.fingerprint import Fingerprint, fingerprint_of, weights_digests
from asgdro_plugin.training.identity import Identity, Origin
from asgdro_plugin.training.job import Job

if TYPE_CHECKING:
    from asgdro_plugin.methods.method import Method

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    job: Job
    """With names in their standard spelling, and defaults filled in."""
    dataset: DatasetSpec
    hparams: dict[str, Any]
    module: Any = None
    """A user's own ``nn.Module``, which the hyperparameter ``backbone`` then stands for."""

    @cached_property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS.find(self.job.algorithm).of(self.hparams)

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.job.args, self.hparams, weights_digests(self.hparams))

    def build(self, algorithm: Algorithm, data: GroupedData) -> "Method":
        if self.module is None:
            return algorithm.build(data.task)
        from asgdro_plugin.methods.host import Host
        from asgdro_plugin.models.own import OwnNetwork

        own = OwnNetwork(self.module)
        own.check(
            data.train.source.load(data.train.rows[:2]), data.task.n_outputs, self.hparams.get("image_size")
        )
        return algorithm.build(data.task, Host(own))

    @property
    def request(self) -> DataRequest:
        return self.job.request(self.hparams)

    def fingerprint(self, data: GroupedData | None = None) -> Fingerprint:
        return fingerprint_of(data or self.dataset.load(self.request), self.dataset, self.request)

    def may_have_moved_from(self, place: str) -> bool:
        """The first release's fingerprint cannot tell a copy from other pictures in the same folders."""
        if place == self.job.dataset or not Path(place).exists():
            return True
        try:
            there, here = plan(replace(self.job, dataset=place)).fingerprint(), self.fingerprint()
        except UserError:
            return True
        return there[:2] == here[:2] or there.released != here.released

    def schedule(self, data: GroupedData) -> Schedule:
        job, dataset, epochs = self.job, self.dataset, self.algorithm.epochs
        per_epoch = data.epoch_size / self.algorithm.batch_size
        steps, frequency = dataset.steps, job.checkpoint_freq or dataset.checkpoint_freq
        if epochs is not None:
            per_epoch = math.ceil(per_epoch)
            least = 0 if "epochs" in self.identity.overrides else math.ceil(dataset.min_steps / per_epoch)
            steps, frequency = max(epochs, least) * per_epoch, job.checkpoint_freq or 0
        steps = job.steps or steps
        # A model that the perturbation has hardly touched would be reported under the wrong name.
        start = self.algorithm.first_perturbed(steps)
        usual = Schedule(steps, per_epoch, frequency or None, start and start + (steps - start) // 10)
        return self.algorithm.schedule(usual)

    def with_defaults_of(self, begun: Identity) -> "Plan":
        """A run keeps the defaults that it began with. What a user set, then or now, must still agree."""
        if begun.flags != self.identity.flags or begun.overrides.keys() - self.identity.overrides.keys():
            return self
        given = {name for name, value in self.identity.overrides.items() if _is_set(name, value)}
        names = (name for name in {*begun.values, *self.hparams} - given if traits_of(name).affects_results)
        changed = sorted(name for name in names if begun.values.get(name) != self.hparams.get(name))
        if changed:
            log.warning("The run keeps the defaults that it began with for: %s.", ", ".join(changed))
        hparams = {name: value for name, value in self.hparams.items() if name not in changed}
        return replace(self, hparams=hparams | {n: begun.values[n] for n in changed if n in begun.values})


def plan(job: Job, dataset: DatasetSpec | None = None) -> Plan:
    """Check all that can be checked without loading data. A caller that has the data set saves a search."""
    folder = RunFolder(Path(job.output_dir).expanduser())
    job = replace(job, began_at=job.began_at or (Origin.of(folder).began_at if folder.work() else None))
    dataset, algorithm = dataset or dataset_of(job), ALGORITHMS.find(job.algorithm)
    _check_numbers(job)
    for tracker in job.log or ():
        require_extra(tracker, tracker)
    if job.variant is not None and not (0 < len(job.variant.strip()) <= 100 and job.variant.isprintable()):
        raise UserError(
            f"A variant is named {job.variant[:120]!r}. Give it 1 to 100 characters, on one line, "
            "with no invisible ones."
        )
    for name in Columns.__dataclass_fields__:
        if getattr(job, name) and not (dataset.is_own if name == "layout" else dataset.is_table):
            what = "your own folders" if name == "layout" else "tables"
            raise UserError(f"--{name} is for {what}, and {dataset.name} is none. Remove it.")
    job = replace(job, began_at=job.began_at if dataset.is_own else None)
    job = replace(job, dataset=dataset.name, algorithm=algorithm.__name__, test_envs=_test_envs(job, dataset))
    data_dir = job.data_dir and Path(job.data_dir).expanduser().absolute()
    job = replace(job, output_dir=Path(job.output_dir).expanduser(), data_dir=data_dir)
    job = replace(job, groupby=_groupby(job, dataset), fold=_fold(job, dataset))
    checked = Plan(job, dataset, _hparams(job, dataset, algorithm))
    if len(job.test_envs or ()) > 1 and (job.prune or checked.algorithm.score_selection_only):
        raise UserError(
            "Runs that hold out two domains serve leave-one-out selection, which needs all scores. "
            f"Add --single_test_envs, or remove {'prune' if job.prune else 'score_selection_only'}."
        )
    return checked


def dataset_of(job: Job) -> DatasetSpec:
    given = {name: value for name, value in parse_json(job.hparams).items() if value is not None}
    return find_dataset(job.dataset, job.request(given))


def _check_numbers(job: Job) -> None:
    check_least(job, steps=1, checkpoint_freq=1, seed=0, trial_seed=0, hparams_seed=0)
    if not 0 < job.holdout_fraction < 1:
        raise UserError(f"--holdout_fraction is {job.holdout_fraction}. Give a number between 0 and 1.")
    if not 0 <= job.uda_holdout_fraction < 1:
        raise UserError(f"--uda_holdout_fraction is {job.uda_holdout_fraction}. Give 0 or more, below 1.")


def _test_envs(job: Job, dataset: DatasetSpec) -> tuple[int, ...]:
    if dataset.environments is None:
        if job.test_envs:
            raise UserError(f"{dataset.name} has fixed splits and no test environments. Remove --test_envs.")
        if (job.holdout_fraction, job.uda_holdout_fraction) != (Job.holdout_fraction, 0):
            raise UserError(f"{dataset.name} has fixed splits. Remove the holdout fraction.")
        return ()
    chosen = (0,) if job.test_envs is None else tuple(job.test_envs)
    choices = ", ".join(f"{i} ({name})" for i, name in enumerate(dataset.environments))
    for environment in chosen:
        if not 0 <= environment < len(dataset.environments):
            raise UserError(f"Test environment {environment} is out of range. {dataset.name} has {choices}.")
    if len(set(chosen)) < len(chosen):
        raise UserError("--test_envs names an environment twice. Give each once.")
    if len(chosen) == len(dataset.environments):
        raise UserError(f"--test_envs holds out all of {dataset.name}. Leave one environment for training.")
    return chosen


def _groupby(job: Job, dataset: DatasetSpec) -> tuple[str, ...] | None:
    if job.groupby is None:
        return tuple(sorted(dataset.groupby)) if dataset.groupby else None
    if dataset.groupby is None:
        raise UserError(f"The groups of {dataset.name} are fixed. Remove --groupby.")
    if not job.groupby:
        raise UserError("--groupby needs at least one field or column. Name it, or remove the flag.")
    return tuple(sorted(set(job.groupby)))


def _fold(job: Job, dataset: DatasetSpec) -> str | None:
    if not dataset.folds:
        if job.fold:
            raise UserError(f"{dataset.name} has no folds. Remove --fold.")
        return None
    if job.fold:
        return match_name("fold", job.fold, dataset.folds)
    return dataset.folds[replicate_number(asdict(job)) % len(dataset.folds)]


def _is_set(name: str, value: Any) -> bool:
    return value is not None or traits_of(name).null_is_off


def _hparams(job: Job, dataset: DatasetSpec, algorithm: type[Algorithm]) -> dict[str, Any]:
    given = parse_json(job.hparams)
    overrides = {n: v for n, v in checked_overrides(given, algorithm, dataset).items() if _is_set(n, v)}
    algorithm.check_sampling(overrides, has_domains=dataset.environments is not None)
    for name, value in overrides.items():
        if traits_of(name).may_be_path and {"/", os.sep} & {*value} and Path(value).exists():
            overrides[name] = str(Path(value).absolute())  # So that predict finds it from anywhere.
    if job.cache_dir:
        overrides["cache_dir"] = str(job.cache_dir)
    readers = read_by(algorithm, dataset)
    if revised := algorithm.revised(dataset, overrides):
        version = overrides.get("defaults_version") or defaults_version_of(job.output_dir.parent)
        space = {**dataset.space, **(revised if version > 1 else {}), **fixed(defaults_version=version)}
        dataset = replace(dataset, space=space)
    values = draw(algorithm.space(dataset), job.hparams_seed, job.trial_seed) | overrides
    values = {name: value for name, value in values.items() if name in readers}
    if (values.get("backbone") or "").startswith(OWN_MODULE):
        values = {name: value for name, value in values.items() if name not in OF_OUR_NETWORKS}
    if values.get("infer_groups") and dataset.environments:
        raise UserError(f"The domains of {dataset.name} are its groups. Remove infer_groups.")
    idle = algorithm.of(values).inert() | (given.keys() - readers.keys())
    if ignored := sorted(name for name in idle & given.keys() if _is_set(name, given[name])):
        warn_once(f"{algorithm.__name__} does not use {', '.join(ignored)} with these settings.")
    return values
