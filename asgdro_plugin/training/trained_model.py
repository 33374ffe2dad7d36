"""A run's model, loaded for use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import Inputs
from asgdro_plugin.data.inputs.registry import kind_of
from asgdro_plugin.data.loading import to_device
from asgdro_plugin.data.own.in_memory import tables_of
from asgdro_plugin.data.own.unlabelled import inputs_in, usual_names
from asgdro_plugin.models.own import OwnNetwork
from asgdro_plugin.training.stored import StoredRun, read_run

Place = str | os.PathLike[str]
Example = Place | Image.Image | Mapping[str, Any]


class TrainedModel(nn.Module):
    """``model(model.preprocess(examples))`` gives logits, in the order of ``class_names``."""

    def __init__(self, run: StoredRun) -> None:
        super().__init__()
        self.method, self.args, self.run = run.method, run.args, run
        self.class_names = list(run.method.task.class_names)
        self.input_kind = kind_of(run.method.task).of(run.hparams)

    @property
    def network(self) -> nn.Module:
        """What was trained. Where that was your own module, a copy of it with the trained weights."""
        network: nn.Module = getattr(self.method, "evaluated_network", self.method)
        return network.module if isinstance(network, OwnNetwork) else network

    def forward(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.method(inputs)
        return logits

    def preprocess(self, examples: Example | Sequence[Example]) -> Inputs:
        """A batch on the model's device, from image files, PIL pictures, texts, or rows of features."""
        batch = self._listed(examples)
        source = self.method.reading(self.input_kind.for_prediction(batch, self.method.task))
        return to_device(source.load(np.arange(len(batch))), self.method.device)

    @torch.no_grad()
    def probabilities(self, examples: Sequence[Example]) -> Iterator[np.ndarray[Any, Any]]:
        """Each example's class probabilities, computed in batches."""
        size, examples = self.method.evaluation_batch, self._listed(examples)
        with progress.task("Predicting", len(examples)) as advance:
            for start in range(0, len(examples), size):
                batch = self(self.preprocess(examples[start : start + size])).float().softmax(1).cpu().numpy()
                yield from batch
                advance(len(batch))

    def _listed(self, examples: Any) -> list[Any]:
        if isinstance(examples, str | os.PathLike | Image.Image | Mapping):
            return [examples]
        if not hasattr(examples, "columns"):
            return list(examples)
        table, kind = tables_of(examples, len(examples))(), self.input_kind
        return inputs_in(table, kind, usual_names(self.args, kind.column), self.method.task).examples


def load_run(
    run: Place, checkpoint: Literal["selected", "last"] = "selected", *, model: nn.Module | None = None
) -> TrainedModel:
    """The model of a run's folder, or of one checkpoint file, on the CPU and in eval mode.

    A run of your own module needs ``model``, built as it was for training. It is not changed.
    """
    return TrainedModel(read_run(Path(run).expanduser(), checkpoint, model)).eval()
