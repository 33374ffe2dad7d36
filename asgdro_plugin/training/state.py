"""All that a run carries from step to step, and how it reaches the run folder and comes back."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.method import Method
from asgdro_plugin.methods.schedule import Schedule
from asgdro_plugin.records.checkpoints import load_checkpoint, load_weights, save_checkpoint
from asgdro_plugin.records.repairs import predictions_of, repair
from asgdro_plugin.records.run_folder import Record, RunFolder
from asgdro_plugin.records.scores import selected_record
from asgdro_plugin.training.devices import random_state, restore_random_state
from asgdro_plugin.training.evaluation import Outputs
from asgdro_plugin.training.plan import Plan
from asgdro_plugin.training.stages import Stages
from asgdro_plugin.training.team import Team

log = logging.getLogger(__name__)


@dataclass
class Tally:
    """Totals over the steps since the last record."""

    steps: int = 0
    skipped: int = 0
    loss: float = 0.0
    seconds: float = 0.0

    def add(self, result: StepResult) -> None:
        self.steps += 1
        self.skipped += result.skipped
        self.loss += 0.0 if result.skipped else result.loss.item()

    def averages(self) -> dict[str, Any]:
        taken = self.steps - self.skipped
        loss = self.loss / taken if taken else None
        return {"loss": loss, "step_time": self.seconds / self.steps, "skipped_steps": self.skipped}


@dataclass
class RunState:
    plan: Plan
    method: Method
    team: Team
    schedule: Schedule
    stages: Stages
    data: GroupedData
    is_hard: dict[str, Tensor]
    """By split, where groups are inferred."""
    step: int = -1
    """The last step taken."""
    tally: Tally = field(default_factory=Tally)
    records: list[Record] = field(default_factory=list)
    outputs: Outputs = field(default_factory=lambda: _outputs_in({}))
    """Those of the latest evaluation."""
    track: Callable[[Sequence[Record]], None] = lambda records: None

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.plan.job.output_dir)

    @property
    def is_recorded(self) -> bool:
        return bool(self.records) and self.records[-1]["step"] == self.step

    @property
    def is_pruned(self) -> bool:
        return bool(self.records and self.records[-1].get("pruned"))

    @contextmanager
    def back_at(self, selected: Record) -> Iterator[Outputs]:
        """The method has that record's weights meanwhile. Additions to it and its predictions are kept."""
        if selected["step"] == self.step:
            yield self.outputs
            return
        self.team.gather(None)  # The leader has written it by now.
        model, latest = load_checkpoint(self.folder.selected_checkpoint), deepcopy(self.method.state_dict())
        self.method.load_state_dict(model["model"])
        model |= (outputs := _outputs_in(model))
        try:
            yield outputs
        finally:
            self.method.load_state_dict(latest)
        if self.team.leads:
            save_checkpoint(self.folder.selected_checkpoint, model | {"record": selected})
            save_checkpoint(self.folder.predictions, predictions_of(model))

    def save(self) -> None:
        """The last checkpoint is the one commit point. The other files follow from it."""
        training = {
            **self.method.training_state(),
            "schedule": asdict(self.schedule),
            "stage_ends": self.stages.ends,
            "random_states": self.team.gather(random_state(self.team.device)),
            "tally": asdict(self.tally),
            "records": self.records,
        }
        if self.team.leads:
            save_checkpoint(self.folder.last_checkpoint, {**self._model(), **training})
            self._write_what_follows()

    def resume(self) -> None:
        if not self.folder.last_checkpoint.exists():
            return
        saved = load_checkpoint(self.folder.last_checkpoint)
        self.stages.replay(saved.get("stage_ends", []))
        load_weights(self.method, saved["model"], self.folder.last_checkpoint)
        self.method.load_training_state(saved)
        self.step, self.tally = saved["step"], Tally(**saved["tally"])
        self.records, self.outputs = saved["records"], _outputs_in(saved)
        restore_random_state(saved["random_states"][self.team.rank], self.team.device)
        if self.team.leads:
            self._write_what_follows()  # The process may have died just after the commit.
            try:
                if self.records:
                    repair(self.folder)
            except UserError as error:  # A later step may yet be selected, and the scores stand anyway.
                log.warning("%s Training goes on.", error)

    def _model(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "args": self.plan.job.args,
            "hparams": self.plan.hparams,
            "task": asdict(self.method.task),
            "model": self.method.state_dict(),
            "group_weights": self.method.current_group_weights,
            **self.outputs,
            "answers": self._answers,
            **({"is_hard": self.is_hard} if self.is_hard else {}),
        }

    @cached_property
    def _answers(self) -> dict[str, dict[str, Tensor]]:
        """Of the splits whose scores are reported, so that a report can resample their examples."""
        held_out = {f"env{i}_in" for i in self.plan.job.test_envs or ()}
        return {
            name: {"rows": torch.tensor(split.rows), "targets": split.targets, "groups": split.groups}
            for name, split in self.data.evaluation.items()
            if name in held_out or name.partition("_")[0] == "test"
        }

    def _write_what_follows(self) -> None:
        if self.is_recorded:
            model = {**self._model(), "record": self.records[-1]}
            if selected_record(self.records) is self.records[-1]:
                save_checkpoint(self.folder.selected_checkpoint, model)
                save_checkpoint(self.folder.predictions, predictions_of(model))
            if self.plan.job.save_model_every_checkpoint:
                save_checkpoint(self.folder.step_checkpoint(self.step), model)
        self.folder.write_records(self.records)
        self.track(self.records)


def _outputs_in(saved: dict[str, Any]) -> Outputs:
    """The first release stored no probabilities."""
    return {kind: saved.get(kind, {}) for kind in ("predictions", "probabilities")}
