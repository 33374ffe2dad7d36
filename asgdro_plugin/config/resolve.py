"""From what was asked to a ``RunConfig``. It reads no file, so the same request resolves alike anywhere."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from asgdro_plugin.config.distributions import Space, draw
from asgdro_plugin.config.flags import Columns, Job
from asgdro_plugin.config.run_config import FlagDefaults, RunConfig, steering_in
from asgdro_plugin.errors import UserError, check_least, match_name
from asgdro_plugin.seeding import job_seed

if TYPE_CHECKING:
    from asgdro_plugin.data.spec import DatasetSpec

LONGEST_VARIANT = 100


class Defaults(NamedTuple):
    """What one algorithm takes on one data set where nothing is asked."""

    space: Space
    """Every hyperparameter that the run reads."""
    flags: FlagDefaults
    incidental: frozenset[str]


def resolve(job: Job, dataset: "DatasetSpec", asked: Mapping[str, Any], defaults: Defaults) -> RunConfig:
    """Check the flags, and fill in every setting that was not asked for.

    Args:
        job: The flags, with the algorithm's name in its standard spelling.
        dataset: The data set that they name.
        asked: The hyperparameters that were given, checked already.
        defaults: Today's, or those that a sweep began with.
    """
    _check_values(job)
    _check_columns(job, dataset)
    flags = replace(
        job,
        dataset=dataset.name,
        output_dir=Path(job.output_dir).expanduser(),
        data_dir=Path(job.data_dir).expanduser().absolute() if job.data_dir else None,
        test_envs=_test_envs(job, dataset),
        groupby=_groupby(job, dataset),
    )
    chosen_seed = chosen_seed_of(flags)
    left = {name: choice for name, choice in defaults.space.items() if name not in asked}
    drawn = [name for name, choice in left.items() if choice.distribution and flags.hparams_seed]
    return RunConfig(
        flags=replace(flags, fold=_fold(job, dataset, replicate=flags.trial_seed or chosen_seed)),
        asked=asked,
        hparams=draw(left, flags.hparams_seed, flags.trial_seed) | dict(asked),
        flag_defaults=defaults.flags,
        drawn=frozenset(drawn),
        incidental=defaults.incidental,
        chosen_seed=chosen_seed,
    )


def continued(config: RunConfig, stored: RunConfig) -> RunConfig:
    """``config`` with the defaults that a stored run began with, for all that neither of them asked for."""
    config = config.at_commits(stored.commits)
    if steering_in(config.overrides) != steering_in(stored.overrides):  # Other defaults apply.
        return config
    kept = {
        name: stored.hparams[name]
        for name in stored.counted.keys() & config.counted.keys()
        if name not in stored.asked and name not in config.asked
    }
    return replace(
        config,
        hparams={**config.hparams, **kept},
        flag_defaults=stored.flag_defaults or config.flag_defaults,
        chosen_seed=stored.chosen_seed,
        twins=stored.twins or config.twins,
    )


def sweep_seed(flags: Job) -> int:
    """The ``--seed`` that DomainBed's sweep gives to a job."""
    test_envs = list(flags.test_envs or ())
    return job_seed(flags.dataset, flags.algorithm, test_envs, flags.hparams_seed, flags.trial_seed)


def chosen_seed_of(flags: Job) -> int:
    return 0 if flags.seed == sweep_seed(flags) else flags.seed


def _check_values(job: Job) -> None:
    check_least(job, steps=1, checkpoint_freq=1, seed=0, trial_seed=0, hparams_seed=0)
    if not 0 < job.holdout_fraction < 1:
        raise UserError(f"--holdout_fraction is {job.holdout_fraction}. Give a number between 0 and 1.")
    if not 0 <= job.uda_holdout_fraction < 1:
        raise UserError(f"--uda_holdout_fraction is {job.uda_holdout_fraction}. Give 0 or more, below 1.")
    name = job.variant
    if name is not None and not (0 < len(name.strip()) <= LONGEST_VARIANT and name.isprintable()):
        raise UserError(
            f"A variant is named {name[:120]!r}. Give it 1 to {LONGEST_VARIANT} characters, on one line, "
            "with no invisible ones."
        )


def _check_columns(job: Job, dataset: "DatasetSpec") -> None:
    for name in Columns.__dataclass_fields__:
        if getattr(job, name) and not (dataset.is_custom if name == "layout" else dataset.is_table):
            what = "your own folders" if name == "layout" else "tables"
            raise UserError(f"--{name} is for {what}, and {dataset.name} is none. Remove it.")


def _test_envs(job: Job, dataset: "DatasetSpec") -> tuple[int, ...]:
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


def _groupby(job: Job, dataset: "DatasetSpec") -> tuple[str, ...] | None:
    if job.groupby is None:
        return None
    if dataset.groupby is None:
        raise UserError(f"The groups of {dataset.name} are fixed. Remove --groupby.")
    if not job.groupby:
        raise UserError("--groupby needs at least one field or column. Name it, or remove the flag.")
    return tuple(sorted(set(job.groupby)))


def _fold(job: Job, dataset: "DatasetSpec", replicate: int) -> str | None:
    if not dataset.folds:
        if job.fold:
            raise UserError(f"{dataset.name} has no folds. Remove --fold.")
        return None
    if job.fold:
        return match_name("fold", job.fold, dataset.folds)
    return dataset.folds[replicate % len(dataset.folds)]
