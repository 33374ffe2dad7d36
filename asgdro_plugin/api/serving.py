"""Loading, scoring and exporting a model, from Python."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from torch import nn

from asgdro_plugin.api.calling import as_a_function, as_flags
from asgdro_plugin.data.custom.in_memory import is_frame, table_in_memory
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.data.readers.tables import is_table, read_table
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.reports.winner import model_in
from asgdro_plugin.runs.trained_model import Place, TrainedModel, trained_model
from asgdro_plugin.serving import evaluation
from asgdro_plugin.serving import export as exporting
from asgdro_plugin.serving.flags import Scoring
from asgdro_plugin.serving.prediction_files import PREDICTION
from asgdro_plugin.serving.scores import Scores


def load_run(
    run: Place, checkpoint: Literal["selected", "last"] = "selected", *, model: nn.Module | None = None
) -> TrainedModel:
    """The model of a run's folder, a checkpoint or a sweep's winner, on the CPU and in eval mode.

    A run of your own module needs ``model``, built as it was for training. It is not changed.
    """
    return trained_model(model_in(Path(run)), checkpoint, model)


def evaluate(model: Any, data: Any, *, against: Any = None, **flags: Any) -> Scores:
    """Score a model on a path or on data in memory. ``flags`` are the command's.

    ``model`` and ``against`` are each a ``TrainedModel``, a run or sweep, or a table of predictions.
    """
    with as_a_function(), ExitStack() as held:
        settings = as_flags(Scoring, flags)
        given = [scorable(each, settings) for each in (model, against) if each is not None]
        for each in given:
            if isinstance(each, TrainedModel):
                held.enter_context(evaluating(each))
        return evaluation.evaluate(given, data, settings)


def scorable(given: Any, settings: Scoring, checkpoint: Any = "selected") -> evaluation.Scorable:
    if is_frame(given):
        return table_in_memory(given, TableLimits())
    if isinstance(given, str | os.PathLike) and is_table(path := Path(given).expanduser()):
        return read_table(path, [settings.prediction_column or PREDICTION], TableLimits())
    return _loaded(given, checkpoint)


def export(model: TrainedModel | Place, output: Place) -> list[Path]:
    """Write a model, or a run's, as ONNX, with its class names and preprocessing. Returns the files."""
    with as_a_function():
        return exporting.export(_loaded(model), Path(output).expanduser()).files


def _loaded(model: Any, checkpoint: Any = "selected") -> TrainedModel:
    if not isinstance(model, TrainedModel | str | os.PathLike):
        raise UserError(
            f"model is a {type(model).__name__}. Pass what train or load_run returned, or a run's folder."
        )
    return model if isinstance(model, TrainedModel) else load_run(model, checkpoint)
