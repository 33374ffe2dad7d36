"""The two things that can be scored on a table: a trained model, and a file of any model's predictions."""

import logging
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asgdro_plugin.config.flags import Columns
from asgdro_plugin.config.run_config import is_path
from asgdro_plugin.data.custom.class_columns import LABEL, with_one_label_column
from asgdro_plugin.data.custom.labelled import Labelled, labels_in, read_labelled
from asgdro_plugin.data.grouped import GroupedData, Rows
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import CLASS, NUMBER, Schema
from asgdro_plugin.data.spec import TableGroups
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.manifest import read_manifest
from asgdro_plugin.runs.plan import digests_for
from asgdro_plugin.runs.trained_inputs import read_keys, trained_keys
from asgdro_plugin.runs.trained_model import TrainedModel
from asgdro_plugin.serving.answers import Answers
from asgdro_plugin.serving.flags import Scoring
from asgdro_plugin.serving.prediction_files import read_answers

log = logging.getLogger(__name__)


def columns_in(settings: Scoring) -> Columns:
    return Columns(**{n: v for n, v in asdict(settings).items() if n in Columns.__dataclass_fields__})


class Subject(ABC):
    found: Labelled
    grouping: TableGroups
    own_data: GroupedData | None = None
    """The table as a run split it, if it is the one that the run was trained on."""

    def _read(self, table: Table, kind: InputKind, schema: Schema, settings: Scoring) -> Labelled:
        return read_labelled(
            table,
            kind,
            schema,
            columns=columns_in(settings),
            groupby=settings.groupby,
            by_class=self.grouping.groups_by_class,
            allows_unknown=settings.allow_unknown_classes,
        )

    @abstractmethod
    def answers(self, rows: Rows) -> Answers: ...

    def not_trained_on(self, rows: Rows) -> Rows:
        return rows


class PredictionsFile(Subject):
    def __init__(self, file: Table, table: Table, settings: Scoring, like: Schema | None) -> None:
        """``like`` is the schema of a run that it is compared with."""
        schema = like or Schema(labels=[LABEL], groups=["group"])
        labels = labels_in(table, schema, columns_in(settings))
        labelled = with_one_label_column(table, labels) if len(labels) > 1 else table
        self._answers = read_answers(file, labelled, LABEL if len(labels) > 1 else labels[0], settings, like)
        names = self._answers.class_names
        inputs = {table.titles[0]: "input"} if table.held else {}
        schema = replace(
            schema, inputs=inputs, encoding=None, class_names=names, target=CLASS if names else NUMBER
        )
        self.grouping = TableGroups()
        self.found = self._read(
            table, Vectors(), schema, replace(settings, path_column=None, text_column=None)
        )

    def answers(self, rows: Rows) -> Answers:
        return self._answers.at(rows)


class RunOnTable(Subject):
    def __init__(self, model: TrainedModel, table: Table, settings: Scoring, *, is_in_memory: bool) -> None:
        self._model, self._folder = model, RunFolder(model.run.file.parent)
        self.grouping = TableGroups.of({"groups_by_class": False, "min_group_size": 1} | model.run.hparams)
        self.found = self._read(table, model.input_kind, model.schema, settings)
        if self._may_have_been_trained_on(table):
            with suppress(UserError):
                place, held = str(table.path.absolute()), table if is_in_memory else None
                self.own_data = model.run.data(dataset=place, table=held)

    def _may_have_been_trained_on(self, table: Table) -> bool:
        stored, trained_on = read_manifest(self._folder), self._model.args["dataset"]
        if not is_path(trained_on):
            return False
        if stored and stored.data.examples:
            return stored.data.has_size(table.size)
        return bool(stored and stored.data_check) or Path(trained_on) == table.path.resolve()

    def answers(self, rows: Rows) -> Answers:
        bound = self.found.bound
        return Answers.of(
            self._model, torch.cat(list(self._model.outputs(bound.table.held or bound.inputs, rows)))
        )

    def not_trained_on(self, rows: Rows) -> Rows:
        model, bound = self._model, self.found.bound
        if not is_path(model.args["dataset"]):
            return rows
        trained: Any = read_keys(self._folder.trained_inputs)
        if trained is None:
            with suppress(UserError):
                trained = trained_keys(self.own_data or model.run.data())
        if trained is None:
            log.warning("The run's data is gone, so any of its training examples are scored like the rest.")
            return rows
        is_known = np.isin(bound.kind.keys(bound.inputs, digests_for(model.run.hparams)), trained)
        if bound.entity_keys is not None:
            is_known |= np.isin(bound.entity_keys, trained)
        fresh: Rows = rows[~is_known[rows]]
        remedy = "To score them too, give --include_training_rows."
        if not len(fresh):
            raise UserError(f"The model was trained on all of these examples of {bound.table.path}. {remedy}")
        if count := len(rows) - len(fresh):
            what = f"an input or a {bound.schema.entity}" if bound.schema.entity else "an input"
            log.warning(
                "%s example(s) have %s that was trained on, and are left out. %s", f"{count:,}", what, remedy
            )
        return fresh
