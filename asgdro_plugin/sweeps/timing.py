"""Trying a job on a few examples, to tell what the whole of it would cost. No run folder is touched."""

import io
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from statistics import fmean, median
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from asgdro_plugin import progress
from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.data.batches import to_device
from asgdro_plugin.data.grouped import GroupedData, Role
from asgdro_plugin.errors import UserError
from asgdro_plugin.resources import chosen_threads
from asgdro_plugin.runs.plan import Plan
from asgdro_plugin.training.devices import pick_device, using_threads

Result = TypeVar("Result")
MOST_ROUNDS, SECONDS_OF_ROUNDS, EXAMPLES_SCORED = 5, 1.0, 64


class Costs(NamedTuple):
    seconds: float
    bytes: float
    """These two are one job's, and the next two are shared by all jobs on that network."""
    encoding_seconds: float
    cache_bytes: float


class _Round(NamedTuple):
    """The seconds of a step, and for one example the seconds to score and to encode it, and its bytes."""

    step: float
    scoring: float
    encoding: float
    cached: float


def timed_costs(plans: Sequence[Plan], threads: int) -> Costs:
    """The mean over some jobs of one kind, of which the first is tried."""
    first = plans[0]
    if first.request.infers_groups:
        raise UserError("these jobs begin by inferring their groups, which a few steps cannot tell.")
    with _quietly(), using_threads(chosen_threads() or threads):
        loading, data = _timed(first.load)
        if first.config.hparams.get("trainable_blocks") == 0:
            first.build(data)  # Only a sweep's first head loads the encoder.
        building, method = _timed(lambda: first.build(data).to(pick_device(first.config.flags.device)))
        method.schedule, method.step = first.schedule(data), 0
        _round(first, method, data)  # It only warms up.
        rounds, started = list[_Round](), time.monotonic()
        with using_threads(1) if method.is_tiny else nullcontext():
            while len(rounds) < MOST_ROUNDS and time.monotonic() - started < SECONDS_OF_ROUNDS:
                rounds.append(_round(first, method, data))
        usual = _Round(*map(median, zip(*rounds, strict=True)))
        work = fmean(_seconds_of(plan, first, data, usual) for plan in plans)
    examples = len(data.listing.rows)
    size = _bytes_of(first, method, data)
    return Costs(loading + building + work, size, usual.encoding * examples, usual.cached * examples)


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with progress.silenced():
            yield
    finally:
        logging.disable(before)


def _timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _round(plan: Plan, method: Method, data: GroupedData) -> _Round:
    random = np.random.default_rng()  # Examples that an earlier estimate cached would seem free.
    positions = plan.algorithm.build_sampler(data, int(random.integers(2**31)))(0)
    name, split = next(iter(data.evaluation.items()))
    scored = split.at(random.permutation(len(split))[:EXAMPLES_SCORED])
    sample = replace(data, train=data.train.at(positions), evaluation={name: scored})
    cold, _ = _timed(lambda: method.prepare(sample))
    warm, prepared = _timed(lambda: method.prepare(sample))
    train = prepared.train

    def step() -> Any:
        inputs = to_device(train.source.load(train.rows), method.device)
        method.update(inputs, train.targets.to(method.device), train.groups).loss.item()
        return inputs

    seconds, inputs = _timed(step)
    scoring, _ = _timed(lambda: method.outputs_for(prepared.evaluation[name]))
    if train.source is sample.train.source:
        return _Round(seconds, scoring / len(scored), 0, 0)
    size = sum(part.nbytes for part in (inputs.values() if isinstance(inputs, Mapping) else [inputs]))
    encoding = max(0, cold - warm) / (len(train) + len(scored))
    return _Round(seconds, scoring / len(scored), encoding, size / len(train))


def _seconds_of(plan: Plan, tried: Plan, data: GroupedData, usual: _Round) -> float:
    algorithm, schedule = plan.algorithm, plan.schedule(data)
    is_head = plan.config.hparams.get("trainable_blocks", 0) == 0  # Then a batch's size hardly matters.
    step = usual.step * (1 if is_head else algorithm.batch_size / tried.algorithm.batch_size)
    saves = list(filter(schedule.saves_after, range(schedule.steps)))
    evaluations = sum(map(schedule.evaluates_after, saves))
    validated = evaluations + len(saves) * (type(algorithm).review is not Algorithm.review)
    others = 1 if algorithm.score_selection_only else evaluations
    examples = sum(
        len(split) * (validated if split.role is Role.VALIDATION else others)
        for split in data.evaluation.values()
    )
    return schedule.steps * step + examples * usual.scoring


def _bytes_of(plan: Plan, method: Method, data: GroupedData) -> float:
    """Of the last and the selected checkpoint, and of the predictions, which each of those holds too."""
    examples = sum(map(len, data.evaluation.values()))
    probabilities = min(examples * len(data.task.class_names), plan.algorithm.max_probabilities)
    answers = sum(map(len, data.with_role(Role.TEST).values()))
    predictions = 8 * examples + 4 * probabilities + 24 * answers
    if plan.config.flags.skip_model_save:
        return predictions
    return 3 * predictions + 2 * _saved(method.state_dict()) + _saved(method.training_state())


def _saved(state: Mapping[str, Any]) -> int:
    torch.save(state, file := io.BytesIO())
    return file.tell()
