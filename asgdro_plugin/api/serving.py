"""``asgdro evaluate`` and ``asgdro export`` from Python."""

import os
from pathlib import Path
from typing import Any

from asgdro_plugin.api.calling import as_a_function, as_flags
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.serving import evaluation
from asgdro_plugin.serving import export as exporting
from asgdro_plugin.serving.scores import Evaluation
from asgdro_plugin.serving.settings import Scoring
from asgdro_plugin.training.trained_model import Place, TrainedModel, load_run


def evaluate(model: TrainedModel | Place, data: Any, **flags: Any) -> Evaluation:
    """Score a model, or a run's, on a path, a DataFrame or a ``Dataset``. ``flags`` are the command's."""
    with as_a_function():
        settings, model = as_flags(Scoring, flags), _loaded(model)
        with evaluating(model):
            return evaluation.evaluate(model, data, settings)


def export(model: TrainedModel | Place, output: Place) -> list[Path]:
    """Write a model, or a run's, as ONNX, with its class names and preprocessing. Returns the files."""
    with as_a_function():
        return exporting.export(_loaded(model), Path(output).expanduser()).files


def _loaded(model: Any) -> TrainedModel:
    if not isinstance(model, TrainedModel | str | os.PathLike):
        raise UserError(
            f"model is a {type(model).__name__}. Pass what train or load_run returned, or a run's folder."
        )
    return model if isinstance(model, TrainedModel) else load_run(model)
