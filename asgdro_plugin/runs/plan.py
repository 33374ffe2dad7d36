"""A ``RunConfig`` with the data set and algorithm that it names. It loads no torch, so mistakes show soon."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.group_inference import asked_of_twins
from asgdro_plugin.algorithms.base.hparam_names import checked_overrides, read_by, todays_defaults, traits_of
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.config.distributions import draw
from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.resolve import Defaults, resolve
from asgdro_plugin.config.run_config import RunConfig, steering_in
from asgdro_plugin.data.copies import FileDigests
from asgdro_plugin.data.fingerprint import Fingerprint, fingerprint_of, hash_of
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.lookup import DATASETS, find_dataset
from asgdro_plugin.errors import UserError, require_extra, warn_once
from asgdro_plugin.features.digests import file_digests
from asgdro_plugin.features.options import Caching
from asgdro_plugin.models.hub import pinned

if TYPE_CHECKING:
    from asgdro_plugin.algorithms.methods.method import Method

DefaultsOf = Callable[[type[Algorithm], DatasetSpec, Mapping[str, Any]], Defaults]


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    dataset: DatasetSpec
    module: Any = None
    """A user's own ``nn.Module``, which the hyperparameter ``backbone`` then stands for."""
    schema: Schema | None = None
    """That of the run in its folder, where one has begun on a user's own data."""

    @classmethod
    def of(cls, config: RunConfig) -> "Plan":
        """For a config that was resolved earlier, as a sweep's is. Local weights may have changed since."""
        dataset = dataset_of(config.flags, config.hparams)
        now = replace(config, weights=known_weights(config.hparams, dataset, config.commits))
        return cls(now, dataset)

    @cached_property
    def algorithm(self) -> Algorithm:
        return ALGORITHMS.find(self.config.flags.algorithm).of(self.config.pinned)

    @property
    def request(self) -> DataRequest:
        return replace(
            DataRequest.of(self.config), schema=self.schema, file_digests=digests_for(self.config.hparams)
        )

    def comparable(self, stored: RunConfig) -> RunConfig:
        """A stored run of the same algorithm, in terms of this one's hyperparameters.

        A plugin may have gained or lost some since. A new one is taken to have had its declared default.
        """
        readers = read_by(ALGORITHMS.find(self.config.flags.algorithm), self.dataset)
        hparams = {n: stored.hparams.get(n, reader.declared()[n].default) for n, reader in readers.items()}
        return replace(
            stored.knowing(self.config.weights), hparams=hparams, incidental=self.config.incidental
        )

    def load(self) -> GroupedData:
        return self.dataset.load(self.request)

    def fingerprint(self, data: GroupedData | None = None) -> Fingerprint:
        """``data`` spares loading it again."""
        found = fingerprint_of(data or self.load(), digests_for(self.config.hparams))
        flags = self.config.flags
        if not flags.trial_seed or self.dataset.is_custom or flags.dataset in DATASETS.built_in():
            return found
        # A plugin's loader may draw anything, so its data is known by what trial 0 gets.
        first_trial = replace(self, config=replace(self.config, flags=replace(flags, trial_seed=0)))
        return first_trial.fingerprint()._replace(order=found.order)

    def build(self, data: GroupedData) -> "Method":
        if self.module is None:
            return self.algorithm.build(data.task)
        from asgdro_plugin.algorithms.methods.host import Host
        from asgdro_plugin.models.user_module import UserNetwork

        network = UserNetwork(self.module)
        batch = data.train.source.load(data.train.rows[:2])
        network.check(batch, data.task.n_outputs, self.config.hparams["image_size"])
        return self.algorithm.build(data.task, Host(network))

    def schedule(self, data: GroupedData) -> Schedule:
        config, algorithm = self.config, self.algorithm
        defaults = config.flag_defaults or self.dataset.flag_defaults
        per_epoch = data.epoch_size / algorithm.batch_size
        steps, frequency = defaults.steps, config.flags.checkpoint_freq
        if algorithm.epochs is None:
            frequency = frequency or defaults.checkpoint_freq
        else:
            per_epoch = math.ceil(per_epoch)
            steps = max(algorithm.epochs, math.ceil(config.min_steps / per_epoch)) * per_epoch
        steps = config.flags.steps or steps
        # A model that the perturbation has hardly touched would be reported under the wrong name.
        start = algorithm.first_perturbed(steps)
        first_scored = start + (steps - start) // 10 if start else 0
        return algorithm.schedule(Schedule(steps, per_epoch, frequency, first_scored))


def plan(job: Job, dataset: DatasetSpec | None = None, defaults_of: DefaultsOf = todays_defaults) -> Plan:
    """Resolve a job, and check all that can be checked without loading data.

    Args:
        job: The flags.
        dataset: The data set that they name, where the caller has it already.
        defaults_of: A sweep passes the defaults that it began with.
    """
    given = parse_json(job.hparams)
    dataset = dataset or dataset_of(job, given)
    algorithm = ALGORITHMS.find(job.algorithm)
    for tracker in job.log or ():
        require_extra(tracker, tracker)
    asked = _asked(given, job, algorithm, dataset)
    defaults = defaults_of(algorithm, dataset, steering_in(asked))
    config = resolve(replace(job, algorithm=algorithm.__name__), dataset, asked, defaults)
    config = replace(config, weights=known_weights(config.hparams, dataset, {}))
    if config.hparams.get("infer_groups"):
        usual = defaults_of(ALGORITHMS.find("ERM"), dataset, steering_in(asked))
        config = replace(config, twins=draw(usual.space) | asked_of_twins(asked, defaults.incidental))
    checked = Plan(config, dataset)
    _check(checked, given, defaults)
    return checked


def dataset_of(flags: Job, hparams: Mapping[str, Any]) -> DatasetSpec:
    """The entry of the data set that the flags name. For a user's own, it takes a look at the data."""
    limits = {name: value for name, value in hparams.items() if value is not None}
    return find_dataset(flags.dataset, DataRequest(limits, groupby=flags.groupby, columns=flags))


def digests_for(hparams: Mapping[str, Any]) -> FileDigests:
    """It remembers files' digests in the run's cache."""
    root = Caching.of(hparams).cache_root()
    return lambda paths: file_digests(paths, root)[0]


def known_weights(
    hparams: Mapping[str, Any], dataset: DatasetSpec, commits: Mapping[str, str]
) -> dict[str, str]:
    """What stands for each model: a digest of local files, or its commit, unless ``commits`` has one."""
    digests = dict(commits)
    for name, place in hparams.items():
        if not (place and traits_of(name).may_be_path) or place in commits:
            continue
        path = Path(place)
        if name != "clip_backbone" and hparams.get("pretrained"):
            at_commit = pinned(place, may_be_timms=dataset.input_kind != Texts.name)
            digests |= {place: at_commit} if at_commit != place else {}
        if path.is_absolute() and path.exists():
            inside = (file for file in path.glob("[!.]*") if file.is_file() and file.suffix != ".md")
            files = sorted(inside) if path.is_dir() else [path]
            found = digests_for(hparams)(list(map(str, files)))
            digests[place] = f"weights {hash_of(found)}"
    return digests


def _asked(
    given: Mapping[str, Any], job: Job, algorithm: type[Algorithm], dataset: DatasetSpec
) -> dict[str, Any]:
    """The given hyperparameters that the run reads, checked, and with paths that hold from any folder."""
    readers = read_by(algorithm, dataset)
    asked = {}
    for name, value in checked_overrides(given, algorithm, dataset).items():
        traits = readers[name].traits(name)
        if value is None and not traits.null_is_off:
            continue
        is_local = traits.may_be_path and {"/", os.sep} & {*value} and Path(value).exists()
        asked[name] = str(Path(value).absolute()) if is_local else value
    if job.cache_dir:
        asked["cache_dir"] = str(Path(job.cache_dir).expanduser().absolute())
    return asked


def _check(checked: Plan, given: Mapping[str, Any], defaults: Defaults) -> None:
    """Refuse settings that do not go together, and warn of those that have no effect."""
    config, dataset, algorithm = checked.config, checked.dataset, checked.algorithm
    changed = {name: value for name, value in config.asked.items() if value != defaults.space[name].default}
    algorithm.check_sampling(changed, has_domains=dataset.environments is not None)
    if config.hparams.get("infer_groups") and dataset.environments:
        raise UserError(f"The domains of {dataset.name} are its groups. Remove infer_groups.")
    if (algorithm.smoothed_selection or algorithm.class_offsets) and dataset.environments:
        raise UserError(
            f"{dataset.name} is selected on its domains' mean. Remove smoothed_selection and class_offsets."
        )
    if len(config.test_envs) > 1 and (config.flags.prune or algorithm.score_selection_only):
        raise UserError(
            "Runs that hold out two domains serve leave-one-out selection, which needs all scores. "
            f"Add --single_test_envs, or remove {'prune' if config.flags.prune else 'score_selection_only'}."
        )
    unread = {name for name, value in given.items() if name not in config.hparams and value is not None}
    if ignored := sorted(unread | (algorithm.inert() & config.asked.keys())):
        warn_once(f"{config.flags.algorithm} does not use {', '.join(ignored)} with these settings.")
