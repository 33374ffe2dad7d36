"""Adaptive sharpness-aware group DRO for PyTorch, DomainBed and WILDS.

The start-up hook may import this module in any Python process, so all else loads on first use.
"""

from asgdro_plugin.hook import register

__version__ = "0.2.0"
__all__ = ["ASGDRO", "EnvironmentPartition", "StepResult", "TrainedModel", "load_run", "register"]
__all__ += ["Evaluation", "evaluate", "export", "report", "train"]
__all__ += ["RobustClassifier", "worst_group_accuracy", "worst_group_scorer"]
__all__ += ["RegressionEvaluation", "RobustRegressor", "worst_group_rmse", "worst_group_rmse_scorer"]

TYPE_CHECKING = False  # Importing `typing` would cost more than the whole hook.
if TYPE_CHECKING:
    from asgdro_plugin.api.estimators import RobustClassifier, RobustRegressor
    from asgdro_plugin.api.reports import report
    from asgdro_plugin.api.scorers import (
        worst_group_accuracy,
        worst_group_rmse,
        worst_group_rmse_scorer,
        worst_group_scorer,
    )
    from asgdro_plugin.api.serving import evaluate, export, load_run
    from asgdro_plugin.api.training import train
    from asgdro_plugin.core.step import ASGDRO, StepResult
    from asgdro_plugin.datasets.wilds.partition import EnvironmentPartition
    from asgdro_plugin.runs.trained_model import TrainedModel
    from asgdro_plugin.serving.scores import Evaluation, RegressionEvaluation

_HOMES = {
    "ASGDRO": "asgdro_plugin.core.step",
    "StepResult": "asgdro_plugin.core.step",
    "EnvironmentPartition": "asgdro_plugin.datasets.wilds.partition",
    "TrainedModel": "asgdro_plugin.runs.trained_model",
    "load_run": "asgdro_plugin.api.serving",
    "train": "asgdro_plugin.api.training",
    "report": "asgdro_plugin.api.reports",
    "evaluate": "asgdro_plugin.api.serving",
    "export": "asgdro_plugin.api.serving",
    "Evaluation": "asgdro_plugin.serving.scores",
    "RegressionEvaluation": "asgdro_plugin.serving.scores",
    "RobustRegressor": "asgdro_plugin.api.estimators",
    "worst_group_rmse": "asgdro_plugin.api.scorers",
    "worst_group_rmse_scorer": "asgdro_plugin.api.scorers",
    "RobustClassifier": "asgdro_plugin.api.estimators",
    "worst_group_accuracy": "asgdro_plugin.api.scorers",
    "worst_group_scorer": "asgdro_plugin.api.scorers",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
