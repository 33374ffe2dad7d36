"""A run's folder as the store of its fit."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.checkpoints import fitting_weights, load_checkpoint, save_checkpoint
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.pruning import should_prune
from asgdro_plugin.runs.repairs import predictions_of, repair
from asgdro_plugin.runs.versions import stamp
from asgdro_plugin.training.processes import Processes
from asgdro_plugin.training.records import Record
from asgdro_plugin.training.selection import selected_record
from asgdro_plugin.training.state import FitState
from asgdro_plugin.training.store import Store

log = logging.getLogger(__name__)


@dataclass
class FolderStore(Store):
    """The last checkpoint is its one commit point, and the other files follow from that."""

    folder: RunFolder
    config: RunConfig
    processes: Processes
    is_hard: dict[str, Tensor]
    """By split, where groups are inferred."""
    track: Callable[[Sequence[Record]], None] = lambda records: None

    def labels(self) -> Record:
        return {"args": self.config.args, "hparams": dict(self.config.pinned), **stamp()}

    def save(self, state: FitState) -> None:
        training = state.training_state()
        if self.processes.leads:
            save_checkpoint(self.folder.last_checkpoint, {**self._model(state), **training})
            self._write_what_follows(state)

    def resume(self, state: FitState) -> None:
        if not self.folder.last_checkpoint.exists():
            return
        saved = load_checkpoint(self.folder.last_checkpoint)
        with fitting_weights(self.folder.last_checkpoint):
            state.restore(saved)
        if self.processes.leads:
            self._write_what_follows(state)  # The process may have died just after the commit.
            try:
                if state.records:
                    repair(self.folder)
            except UserError as error:  # A later step may yet be selected, and the scores stand anyway.
                log.warning("%s Training goes on.", error)

    def selected(self) -> dict[str, Any]:
        self.processes.gather(None)  # The leader has written it by now.
        return load_checkpoint(self.folder.selected_checkpoint)

    def replace_selected(self, model: dict[str, Any]) -> None:
        if self.processes.leads:
            save_checkpoint(self.folder.selected_checkpoint, model)
            save_checkpoint(self.folder.predictions, predictions_of(model))

    def is_unpromising(self, state: FitState, records: list[Record]) -> bool:
        last_stage = state.stages.start_of_last(state.step) if self.config.flags.prune else None
        if last_stage is None:
            return False
        start = max(state.algorithm.first_judged(state.schedule), last_stage)
        flags, steps = self.config.flags, state.schedule.steps
        return self.processes.gather(self.processes.leads and should_prune(flags, records, start, steps))[0]

    def _model(self, state: FitState) -> dict[str, Any]:
        inferred = {"is_hard": self.is_hard} if self.is_hard else {}
        return {**state.model_state(), **self.labels(), **inferred}

    def _write_what_follows(self, state: FitState) -> None:
        if state.is_recorded:
            model = {**self._model(state), "record": state.records[-1]}
            if selected_record(state.records) is state.records[-1]:
                self.replace_selected(model)
            if self.config.flags.save_model_every_checkpoint:
                save_checkpoint(self.folder.step_checkpoint(state.step), model)
        self.folder.write_records(state.records)
        self.track(state.records)
