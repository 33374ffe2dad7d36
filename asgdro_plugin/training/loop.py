"""The one loop that trains every algorithm on every data set."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from asgdro_plugin.data.examples import Examples
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inferred import with_inferred_groups
from asgdro_plugin.data.loading import seeded
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.allocator import keep_freed_memory
from asgdro_plugin.methods.schedule import Schedule
from asgdro_plugin.models.own import weights_digest
from asgdro_plugin.records.checkpoints import load_checkpoint
from asgdro_plugin.records.repairs import repair
from asgdro_plugin.records.run_folder import GROUPS, MANIFEST, SPLIT, Record, RunFolder
from asgdro_plugin.records.run_log import logging_to
from asgdro_plugin.registry import warn_of_broken_plugins
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.devices import seed_torch
from asgdro_plugin.training.identity import Identity, Origin, columns_of
from asgdro_plugin.training.interruption import deferring_signals
from asgdro_plugin.training.plan import Plan
from asgdro_plugin.training.stages import Stages
from asgdro_plugin.training.state import RunState
from asgdro_plugin.training.steps import Steps
from asgdro_plugin.training.team import Team, joining
from asgdro_plugin.training.tracking import tracking

log = logging.getLogger(__name__)
SECONDS_TO_WAIT_FOR_LOCK = 8.0  # The loader workers of a killed run hold it for up to five more.


def train(plan: Plan, *, holds_folder: bool = False, owns_process: bool = True) -> list[Record]:
    """Run or resume the plan and return its records. The folder is touched only once all is ready.

    ``holds_folder`` is for a launcher that has locked the folder and opened its log already. A caller whose
    process lives on, as a notebook's does, passes ``owns_process=False``.
    """
    folder = RunFolder(plan.job.output_dir)
    warn_of_broken_plugins()
    if begun := _begun(folder):
        plan = plan.with_defaults_of(Identity(begun["args"], begun["hparams"]))
    folder.check_holds(_as_stored(plan.identity, folder))
    with joining(plan.job.device) as team:
        if owns_process and plan.algorithm.fast_paths and team.device.type == "cpu":
            keep_freed_memory()
        return _train(plan, folder, team, holds_folder, begun)


def _as_stored(identity: Identity, folder: RunFolder) -> dict[str, Any]:
    return identity.stored(as_released=Origin.of(folder).is_released and bool(folder.work()))


def _begun(folder: RunFolder) -> dict[str, Any]:
    """The settings that the folder's run began with, if it holds one of ours."""
    if not (folder.path / MANIFEST).exists():
        return {}
    if not folder.is_finished and folder.last_checkpoint.exists():
        saved = load_checkpoint(folder.last_checkpoint)
        return {key: saved.get(key) for key in ("args", "hparams", "schedule", "is_hard")}
    return next(iter(folder.read_records(warns=False)), {})


def _test_group_sizes(data: GroupedData) -> dict[str, int]:
    examples = Examples.of(data)
    if data.environments or "test" not in examples.splits:
        return {}
    groups, sizes = examples.splits["test"].groups.unique(return_counts=True)
    return {
        examples.group_names[group]: size for group, size in zip(groups.tolist(), sizes.tolist(), strict=True)
    }


def _start_of_module(plan: Plan, folder: RunFolder) -> dict[str, Any]:
    """It is no part of the identity, since a script that is run again draws other random weights."""
    if plan.module is None:
        return {}
    digest = weights_digest(plan.module)
    if folder.work() and folder.manifest().get("initial_weights") != digest:
        log.warning(
            "The run in %s began from other weights than your module has now, and keeps its own. "
            "To start from these, choose another folder.",
            folder.path,
        )
    return {"initial_weights": digest}


def _train(
    plan: Plan, folder: RunFolder, team: Team, holds_folder: bool, begun: dict[str, Any]
) -> list[Record]:
    job, algorithm = plan.job, plan.algorithm
    data = plan.dataset.load(plan.request)
    origin = Origin(
        plan.fingerprint(data), plan.identity.weights, job.dataset, job.began_at, columns_of(job.args)
    )
    identity = _as_stored(replace(plan.identity, data=origin.data), folder)
    if job.began_at and Origin.of(folder).is_released and not plan.may_have_moved_from(job.began_at):
        identity["dataset"] = job.dataset
    identity["processes"] = team.size if team.size > 1 else None
    if folder.is_finished:  # Its results stand, in whatever order the examples now come.
        identity.pop("data.order", None)
    folder.check_holds(identity)
    notes = origin.as_notes() | _start_of_module(plan, folder)
    if team.leads:
        folder.restore_spare_results()
    if team.gather(folder.is_finished)[0]:
        if team.leads:
            repair(folder)
            with tracking(plan) as track:
                track(folder.read_records())
        log.info("%s is finished already.", folder.path)
        return folder.read_records()

    for warning in data.warnings:
        log.warning("%s", warning)
    schedule = Schedule(**begun["schedule"]) if begun.get("schedule") else plan.schedule(data)
    # With the trial in the seed, trials differ even where the splits are fixed.
    seed = seed_hash(job.seed, job.trial_seed)
    is_hard, files = dict[str, Any](), {SPLIT: data.split_csv}
    if plan.hparams.get("infer_groups"):
        from asgdro_plugin.training import inference

        is_hard = begun.get("is_hard") or team.gather(inference.inferred(plan, data, team.device))[0]
        inference.warn_of_whole_classes(data := with_inferred_groups(data, is_hard))
        files[GROUPS] = inference.as_csv(data, is_hard)
    seed_torch(seed)
    method = plan.build(algorithm, data).to(team.device)
    if team.size > 1:
        if algorithm.needs_whole_batch:
            raise UserError(f"{job.algorithm} takes a batch whole. Drop torchrun; a sweep uses several GPUs.")
        method.distribute()
        seed_torch(seed + team.rank)  # Each process needs its own dropout.
    data, method.schedule = algorithm.data_for(method.prepare(data), seed), schedule
    stages = Stages(algorithm.stages(method, data, schedule, seed), method, schedule.steps, seed, team.device)
    stages.at(0)  # A sampler's mistakes show before the folder is touched.
    with seeded(seed):  # A tokenizer loads now, and not in each loader worker.
        data.train.source.load(data.train.rows[:1])
    state = RunState(plan, method, team, schedule, stages, data, is_hard)

    with ExitStack() as held:
        if team.leads and not holds_folder:
            held.enter_context(folder.locked(SECONDS_TO_WAIT_FOR_LOCK))
            folder.check_holds(identity)
            held.enter_context(logging_to(folder))
        if team.leads:
            folder.claim(identity, notes | {"test_group_sizes": _test_group_sizes(data)}, files)
            for sentence in data.reading:
                log.info("%s", sentence)
        if team.gather(folder.is_finished)[0]:  # By another process, while this one was getting ready.
            return folder.read_records()
        if team.leads:
            state.track = held.enter_context(tracking(plan))
        state.resume()
        with deferring_signals() as stop:
            Steps(state, data, seed, stop).run()
            if team.leads:
                folder.mark_done(state.records, keep_models=not job.skip_model_save)
        team.gather(None)  # Every process may now read the selected model.
    return state.records
