"""The one loop that trains every algorithm on every data set."""

import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.loading import load_batches
from asgdro_plugin.data.samplers import Sampler, build_sampler
from asgdro_plugin.records.metrics import shown
from asgdro_plugin.records.run_folder import Record, RunFolder
from asgdro_plugin.records.selection import validation_score
from asgdro_plugin.records.versions import stamp
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.devices import pick_device, seed_torch
from asgdro_plugin.training.evaluation import evaluate
from asgdro_plugin.training.plan import Plan
from asgdro_plugin.training.schedule import Schedule
from asgdro_plugin.training.state import RunState, Tally

log = logging.getLogger(__name__)


def train(plan: Plan) -> list[Record]:
    """Run or resume the plan and return its records. The folder is touched only once all is ready."""
    job, request = plan.job, plan.request
    folder = RunFolder(job.output_dir)
    folder.check_holds(plan.identity)
    device = pick_device(job.device)
    data = plan.dataset.load(request)
    identity = {**plan.identity, "data": _fingerprint(data)}
    folder.check_holds(identity)
    if folder.is_done:
        log.info("%s is finished already.", folder.path)
        return folder.read_records()

    # With the trial in the seed, trials differ even where the splits are fixed.
    seed = seed_hash(job.seed, job.trial_seed)
    sampler = build_sampler(data, request.hparams, seed)
    seed_torch(seed)
    state = RunState(plan, plan.method.build(data.task, request.hparams).to(device), device)
    data = state.method.prepare(data)
    with folder.claimed_for(identity), _logging_to(folder):
        state.resume()
        _run_steps(state, data, sampler, seed)
        folder.mark_done()
        if job.skip_model_save:
            folder.last_checkpoint.unlink()
            folder.selected_checkpoint.unlink(missing_ok=True)
    return state.records


def _run_steps(state: RunState, data: GroupedData, sampler: Sampler, seed: int) -> None:
    job, method = state.plan.job, state.method
    schedule = Schedule.of(state.plan, data)
    steps = range(state.step + 1, schedule.steps)
    title = f"{job.algorithm} on {job.dataset}"
    resumed = f", resuming at step {steps.start}" if steps.start else ""
    log.info("%s: %d steps on %s%s.", title, schedule.steps, state.device, resumed)
    workers = method.hparams.num_workers
    batches = load_batches(
        data.train, sampler.__getitem__, steps, seed=seed, workers=workers, device=state.device
    )
    with closing(batches), progress.task(title, schedule.steps, done=steps.start) as advance:
        for state.step in steps:
            for group in method.optimizer.param_groups if method.optimizer else ():
                group["lr"] = schedule.learning_rate(state.step, method.hparams)
            started = time.perf_counter()
            state.tally.add(method.update(*next(batches)))
            state.tally.seconds += time.perf_counter() - started
            if schedule.evaluates_after(state.step):
                _record(state, data, schedule, seed)
                state.save()
            advance(1)


def _record(state: RunState, data: GroupedData, schedule: Schedule, seed: int) -> None:
    metrics, state.predictions = evaluate(
        state.method, data, state.device, seed_hash(seed, "eval", state.step)
    )
    record: dict[str, Any] = {
        "step": state.step,
        "epoch": schedule.epoch_at(state.step),
        **state.tally.averages(),
        **metrics,
        "group_weights": state.method.current_group_weights.tolist(),
        "group_names": list(data.task.group_names) if state.plan.method.reweights else ["all"],
        "selection_keys": list(data.selection_keys),
        "args": state.plan.args,
        "hparams": state.plan.hparams,
        **stamp(),
    }
    if data.environments:
        record["environments"] = list(data.environments)
    else:
        record["headline"] = list(data.headline)
    if state.tally.skipped:
        log.warning("%d steps were skipped, as their loss or gradient was not finite.", state.tally.skipped)
    loss = "none" if record["loss"] is None else f"{record['loss']:.4f}"
    score = shown(data.selection_keys[0], validation_score(record))
    log.info("Step %d: loss %s, validation %s", state.step, loss, score)
    state.records.append(record)
    state.tally = Tally()


def _fingerprint(data: GroupedData) -> str:
    """Tells one copy of a data set from another by its sizes, labels and groups, wherever it lies."""
    digest = hashlib.sha256(repr(data.task.class_names).encode())
    splits = [data.train, *data.evaluation.values()]
    for split in splits:
        digest.update(split.targets.numpy().tobytes() + split.groups.numpy().tobytes())
    return f"{len(data.train)} training examples, hash {digest.hexdigest()[:12]}"


@contextmanager
def _logging_to(folder: RunFolder) -> Iterator[None]:
    package = logging.getLogger("asgdro_plugin")
    handler = logging.FileHandler(folder.log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = package.level
    package.setLevel(logging.INFO)
    package.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.handle(logging.makeLogRecord({"msg": f"Stopped by {type(error).__name__}: {error}"}))
        raise
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
        handler.close()
