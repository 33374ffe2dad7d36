"""The steps of a run, with its evaluations and checkpoints."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData, Rows
from asgdro_plugin.data.loading import load_batches
from asgdro_plugin.data.samplers import Sampler
from asgdro_plugin.errors import Interrupted
from asgdro_plugin.records.metrics import shown
from asgdro_plugin.records.selection import validation_score
from asgdro_plugin.records.versions import stamp
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.evaluation import evaluate
from asgdro_plugin.training.interruption import StopRequest
from asgdro_plugin.training.schedule import Schedule
from asgdro_plugin.training.state import RunState, Tally

log = logging.getLogger(__name__)
SECONDS_BETWEEN_CHECKPOINTS = 600  # An epoch may take hours.


@dataclass(frozen=True)
class _Share:
    """One process's part of each batch. Together they make the batch of a one-process run."""

    sampler: Sampler
    rank: int
    size: int

    def __call__(self, step: int) -> Rows:
        return self.sampler[step][self.rank :: self.size]


class Steps:
    def __init__(self, state: RunState, data: GroupedData, seed: int, stop: StopRequest) -> None:
        self._state, self._data, self._seed, self._stop = state, data, seed, stop
        self._schedule = Schedule.of(state.plan, data)
        self._saved_at = time.monotonic()

    def run(self, sampler: Sampler) -> None:
        state, team, method = self._state, self._state.team, self._state.method
        steps = range(state.step + 1, self._schedule.steps)
        title = f"{state.plan.job.algorithm} on {state.plan.job.dataset}"
        resumed = f", resuming at step {steps.start}" if steps.start else ""
        log.info("%s: %d steps on %s%s.", title, steps.stop, team.device, resumed)
        batches = load_batches(
            self._data.train,
            _Share(sampler, team.rank, team.size),
            steps,
            seed=self._seed + team.rank,
            workers=method.hparams.num_workers,
            device=team.device,
        )
        with closing(batches), progress.task(title, steps.stop, done=steps.start) as advance:
            if steps.start:
                self._after_step()  # It may have been stopped during an evaluation.
            for state.step in steps:
                for group in method.optimizer.param_groups if method.optimizer else ():
                    group["lr"] = self._schedule.learning_rate(state.step, method.hparams)
                started = time.perf_counter()
                state.tally.add(method.update(*next(batches)))
                state.tally.seconds += time.perf_counter() - started
                self._after_step()
                advance(1)

    def _after_step(self) -> None:
        state = self._state
        is_due = time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
        signal_number, is_due = max(state.team.gather((self._stop.signal_number, is_due)))
        if signal_number:
            self._save_and_stop(signal_number)
        evaluates = self._schedule.evaluates_after(state.step) and not state.is_recorded
        if evaluates:
            self._record()
        if evaluates or is_due:
            state.save()
            self._saved_at = time.monotonic()

    def _save_and_stop(self, signal_number: int) -> None:
        self._state.save()
        log.info("Stopped after step %d, with a checkpoint.", self._state.step)
        raise Interrupted(signal_number)

    def _heed_stop_request(self) -> None:
        """During an evaluation. Several processes can agree to stop only after it."""
        if self._stop.signal_number and self._state.team.size == 1:
            self._save_and_stop(self._stop.signal_number)

    def _record(self) -> None:
        state, data = self._state, self._data
        seed = seed_hash(self._seed, "eval", state.step)
        metrics, state.predictions = evaluate(state.method, data, state.team, seed, self._heed_stop_request)
        record: dict[str, Any] = {
            "step": state.step,
            "epoch": self._schedule.epoch_at(state.step),
            **state.tally.averages(),
            **metrics,
            "group_weights": state.method.current_group_weights.tolist(),
            "group_names": list(data.task.group_names) if state.plan.method.reweights else ["all"],
            "selection_keys": list(data.selection_keys),
            "args": state.plan.args,
            "hparams": state.plan.hparams,
            **(
                {"environments": list(data.environments)}
                if data.environments
                else {"headline": list(data.headline)}
            ),
            **stamp(),
        }
        if state.tally.skipped:
            log.warning(
                "%d steps were skipped, as their loss or gradient was not finite.", state.tally.skipped
            )
        loss = "none" if record["loss"] is None else f"{record['loss']:.4f}"
        score = shown(data.selection_keys[0], validation_score(record))
        log.info("Step %d: loss %s, validation %s", state.step, loss, score)
        state.records.append(record)
        state.tally = Tally()
