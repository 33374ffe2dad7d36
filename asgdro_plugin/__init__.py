"""Adaptive sharpness-aware group DRO for PyTorch, DomainBed and WILDS.

The start-up hook may import this module in any Python process, so all else loads on first use.
"""

from asgdro_plugin.hook import register

__version__ = "0.1.0"
__all__ = ["ASGDRO", "EnvironmentPartition", "StepResult", "TrainedModel", "load_run", "register"]
__all__ += ["Evaluation", "evaluate", "export", "report", "train"]
__all__ += ["RobustClassifier", "worst_group_accuracy", "worst_group_scorer"]

TYPE_CHECKING = False  # Importing `typing` would cost more than the whole hook.
if TYPE_CHECKING:
    from asgdro_plugin.api.classifier import RobustClassifier, worst_group_accuracy, worst_group_scorer
    from asgdro_plugin.api.reports import report
    from asgdro_plugin.api.serving import evaluate, export
    from asgdro_plugin.api.training import train
    from asgdro_plugin.core.step import ASGDRO, StepResult
    from asgdro_plugin.data.wilds.partition import EnvironmentPartition
    from asgdro_plugin.serving.scores import Evaluation
    from asgdro_plugin.training.trained_model import TrainedModel, load_run

_HOMES = {
    "ASGDRO": "asgdro_plugin.core.step",
    "StepResult": "asgdro_plugin.core.step",
    "EnvironmentPartition": "asgdro_plugin.data.wilds.partition",
    "TrainedModel": "asgdro_plugin.training.trained_model",
    "load_run": "asgdro_plugin.training.trained_model",
    "train": "asgdro_plugin.api.training",
    "report": "asgdro_plugin.api.reports",
    "evaluate": "asgdro_plugin.api.serving",
    "export": "asgdro_plugin.api.serving",
    "Evaluation": "asgdro_plugin.serving.scores",
    "RobustClassifier": "asgdro_plugin.api.classifier",
    "worst_group_accuracy": "asgdro_plugin.api.classifier",
    "worst_group_scorer": "asgdro_plugin.api.classifier",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
