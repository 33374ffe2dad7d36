"""A run's model, loaded for use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from asgdro_plugin import progress
from asgdro_plugin.algorithms.methods.classifier import Classifier
from asgdro_plugin.data.batches import to_device
from asgdro_plugin.data.custom.in_memory import is_frame, table_in_memory
from asgdro_plugin.data.custom.unlabelled import examples_in, with_inputs_of
from asgdro_plugin.data.grouped import Inputs, Rows, Source, in_batches
from asgdro_plugin.data.inputs.features import Features
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.data.schema import CLASS, NUMBER, Schema
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.user_module import UserNetwork
from asgdro_plugin.runs.stored import StoredRun, read_run
from asgdro_plugin.training.decision import Decision

Place = str | os.PathLike[str]
Example = Place | Image.Image | Mapping[str, Any]


class TrainedModel(nn.Module):
    """``model(model.preprocess(examples))`` gives logits in the order of ``class_names``, or else numbers."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__()
        self.method, self.args, self.run = run.method, run.args, run
        self.class_names = list(run.method.task.class_names)
        self.input_kind = kind_of(run.method.task).of(run.hparams)
        self.schema = _schema_of(run, self.input_kind)

    @property
    def network(self) -> nn.Module:
        """What was trained, or a copy of your own module with its weights. A hook adds any class offsets."""
        network = self.method.evaluated_network if isinstance(self.method, Classifier) else self.method
        network = network.module if isinstance(network, UserNetwork) else network
        if self.run.decision.offsets:
            network = deepcopy(network)
            network.register_forward_hook(partial(_with_offsets, self.run.decision))
        return network

    def forward(self, inputs: Inputs) -> Tensor:
        return self.method.task.target.in_units(self.run.decision.shifted(self.method(inputs)))

    def preprocess(self, examples: Example | Sequence[Example]) -> Inputs:
        """A batch on the model's device, from image files, PIL pictures, texts, or rows of features."""
        examples = self._read(examples)
        return to_device(self._source(examples).load(np.arange(len(examples))), self.method.device)

    def probabilities(self, examples: Sequence[Example]) -> Iterator[np.ndarray[Any, Any]]:
        """Each example's scores, whose largest is the prediction. For a risk, use ``calibrated``."""
        if self.method.task.is_regression:
            raise UserError("This model predicts a number, and has no probabilities. Call predict.")
        return (row for batch in self.outputs(examples) for row in batch.softmax(1).numpy())

    def calibrated(self, examples: Sequence[Example]) -> np.ndarray[Any, Any]:
        """For each example and class, a probability that matches how often it occurred in validation."""
        if not self.run.decision.biases:
            raise UserError(
                "This model is not calibrated. Only new runs with classes on your own data are: train again."
            )
        return self.run.decision.calibrated(torch.cat(list(self.outputs(examples)))).numpy()

    def predict(self, examples: Sequence[Example]) -> np.ndarray[Any, Any]:
        """Each example's class name, or number."""
        decided = self.method.task.target.decided(torch.cat(list(self.outputs(examples)))).numpy()
        return np.array(self.class_names)[decided] if self.class_names else decided[:, 0]

    @torch.no_grad()
    def outputs(self, examples: Any, rows: Rows | None = None) -> Iterator[Tensor]:
        """Logits or standardised numbers, in batches and on the CPU. ``rows`` picks some of the examples."""
        examples = self._read(examples)
        source, rows = self._source(examples), np.arange(len(examples)) if rows is None else rows
        with progress.task("Predicting", len(rows)) as advance:
            for part in in_batches(rows, self.method.evaluation_batch):
                outputs = self.method(to_device(source.load(part), self.method.device))
                yield self.run.decision.shifted(outputs.float().cpu())
                advance(len(part))

    def _source(self, examples: Any) -> Source:
        if not len(examples):
            raise UserError("There is nothing to predict on. Pass one or more examples.")
        return self.method.reading(self.input_kind.for_prediction(examples, self.method.task))

    def _read(self, examples: Any) -> Any:
        """As the kind of input takes them. A DataFrame and dicts are tables."""
        if isinstance(examples, Features):
            return examples
        if not is_frame(examples):
            is_one = isinstance(examples, str | os.PathLike | Image.Image | Mapping)
            examples = [examples] if is_one else list(examples)
            if not (examples and isinstance(examples[0], Mapping)):
                return examples
        table = table_in_memory(examples, TableLimits.of(self.run.hparams))
        return examples_in(table, with_inputs_of(table, self.schema, self.input_kind), self.input_kind)


def _with_offsets(decision: Decision, network: nn.Module, inputs: Any, outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return decision.shifted(outputs)
    outputs.logits = decision.shifted(outputs.logits)
    return outputs


def _schema_of(run: StoredRun, kind: InputKind) -> Schema:
    """A run that was trained on no table takes one with the usual titles."""
    task = run.method.task
    schema = Schema.of(task)
    if schema and schema.labels:
        return schema
    return Schema(
        inputs={kind.column: kind.column},
        labels=["label"],
        target=NUMBER if task.is_regression else CLASS,
        groups=run.args.get("groupby") or ["group"],
        class_names=task.class_names,
        group_names=task.group_names,
        encoding=task.encoding,
    )


def trained_model(run: Path, checkpoint: str = "selected", module: nn.Module | None = None) -> TrainedModel:
    """That of one run's folder or checkpoint."""
    return TrainedModel(read_run(run, checkpoint, module)).eval()
