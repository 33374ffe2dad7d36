"""The steps of a run, with its evaluations and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData, Rows
from asgdro_plugin.data.loading import load_batches
from asgdro_plugin.errors import Interrupted, UserError
from asgdro_plugin.methods.schedule import Stage
from asgdro_plugin.records.run_folder import Record
from asgdro_plugin.records.scores import in_words, selected_record, validation_score
from asgdro_plugin.records.versions import stamp
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.evaluation import Evaluator
from asgdro_plugin.training.interruption import StopRequest
from asgdro_plugin.training.pruning import should_prune
from asgdro_plugin.training.state import RunState, Tally

log = logging.getLogger(__name__)
SECONDS_BETWEEN_CHECKPOINTS = 600  # An epoch may take hours.


@dataclass(frozen=True)
class _Share:
    """One process's part of each batch. Together they make the batch of a one-process run."""

    stage: Stage
    rank: int
    size: int

    def __call__(self, step: int) -> Rows:
        positions = np.asarray(self.stage.sampler(step))
        if positions.dtype.kind not in "iu" or positions.ndim != 1:
            raise UserError("A stage's sampler must return a list of positions, as whole numbers.")
        if len(positions) < self.size:
            raise UserError(f"A batch of {len(positions)} cannot serve {self.size} ranks. Raise batch_size.")
        return positions[self.rank :: self.size]


class Steps:
    def __init__(self, state: RunState, data: GroupedData, seed: int, stop: StopRequest) -> None:
        self._state, self._data, self._seed, self._stop = state, data, seed, stop
        scoring = state.plan.algorithm.scoring_precision, state.plan.algorithm.max_probabilities
        self._evaluator = Evaluator(state.method, data, state.team, *scoring)
        self._saved_at, self._is_lazy = time.monotonic(), state.plan.algorithm.score_selection_only

    def run(self) -> None:
        state, start, total = self._state, self._state.step + 1, self._state.schedule.steps
        title = f"{state.plan.job.algorithm} on {state.plan.job.dataset}"
        resumed = f", resuming at step {start}" if start else ""
        log.info("%s: %d steps on %s%s.", title, total, state.team.device, resumed)
        with closing(self._evaluator), progress.task(title, total, done=start) as advance:
            if start:
                self._after_step(is_saved=True)  # It may have been stopped during an evaluation.
            while state.step + 1 < total and not state.is_pruned:
                self._run_stage(state.stages.at(state.step + 1), advance)

    def _run_stage(self, stage: Stage, advance: Callable[[int], None]) -> None:
        state, team, method = self._state, self._state.team, self._state.method
        steps, share = range(state.step + 1, math.ceil(stage.until)), _Share(stage, team.rank, team.size)
        seed, workers = self._seed + team.rank, method.settings.num_workers
        batches = load_batches(self._data.train, share, steps, seed=seed, workers=workers, device=team.device)
        with closing(batches):
            for state.step in steps:
                if (rate := stage.learning_rate) is not None:
                    method.set_learning_rate(rate(state.step) if callable(rate) else rate)
                method.step, started = state.step, time.perf_counter()
                state.tally.add(method.update(*next(batches)))
                state.tally.seconds += time.perf_counter() - started
                if state.step + 1 == state.schedule.steps:
                    state.stages.finish()
                self._after_step()
                advance(1)
                if state.is_pruned:
                    return

    def _after_step(self, *, is_saved: bool = False) -> None:
        state = self._state
        is_due = time.monotonic() - self._saved_at > SECONDS_BETWEEN_CHECKPOINTS
        signal_number, is_due = max(state.team.gather((self._stop.signal_number, is_due)))
        if signal_number:
            self._save_and_stop(signal_number)
        evaluates = state.schedule.evaluates_after(state.step) and not state.is_recorded
        if evaluates:
            self._record()
        if evaluates or is_due or (state.schedule.saves_after(state.step) and not is_saved):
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
        names = data.validation_names if self._is_lazy else data.evaluation
        metrics, state.outputs = self._evaluator(names, seed, self._heed_stop_request)
        record: dict[str, Any] = {
            "step": state.step,
            "epoch": state.schedule.epoch_at(state.step),
            **state.tally.averages(),
            **metrics,
            "group_weights": state.method.current_group_weights.tolist(),
            "group_names": list(state.method.weighted_groups) or ["all"],
            "selection_keys": list(data.selection_keys),
            "args": state.plan.job.args,
            "hparams": state.plan.hparams,
            **(
                {"environments": [*data.environments]}
                if data.environments
                else {"headline": [*data.headline]}
            ),
            **stamp(),
        }
        if state.tally.skipped:
            log.warning("%d steps were skipped: their loss or gradient was not finite.", state.tally.skipped)
        loss = "none" if record["loss"] is None else f"{record['loss']:.4f}"
        score = in_words(data.selection_keys[0], validation_score(record))
        log.info("Step %d: loss %s, validation %s", state.step, loss, score)
        records = [*state.records, record]
        if state.step + 1 < state.schedule.steps:
            record |= {"pruned": True} if self._is_unpromising(records) else {}
        elif self._is_lazy:
            self._score_the_rest(selected_record(records))
        state.records, state.tally = records, Tally()

    def _is_unpromising(self, records: list[Record]) -> bool:
        state = self._state
        if not state.plan.job.prune or (last_stage := state.stages.start_of_last(state.step)) is None:
            return False
        start = max(state.plan.algorithm.first_judged(state.schedule), last_stage)
        verdict = state.team.leads and should_prune(state.plan.job, records, start, state.schedule.steps)
        if verdict := state.team.gather(verdict)[0]:
            log.info("Pruned: other draws validate better at this point.")
        return verdict

    def _score_the_rest(self, selected: Record) -> None:
        """With the seed of its own evaluation, so the figures are those that it would have had."""
        state, seed = self._state, seed_hash(self._seed, "eval", selected["step"])
        others = [name for name in self._data.evaluation if name not in self._data.validation_names]
        with state.back_at(selected) as outputs:
            metrics, more = self._evaluator(others, seed)
            selected |= metrics
            for kind, by_split in more.items():
                outputs[kind] |= by_split
