"""Adaptive sharpness-aware group DRO for PyTorch, DomainBed and WILDS.

The start-up hook may import this module in any Python process, so all else loads on first use.
"""

from asgdro_plugin.hook import register

__version__ = "0.1.0"
__all__ = ["ASGDRO", "EnvironmentPartition", "StepResult", "TrainedModel", "load_run", "register"]

TYPE_CHECKING = False  # Importing `typing` would cost more than the whole hook.
if TYPE_CHECKING:
    from asgdro_plugin.core.step import ASGDRO, StepResult
    from asgdro_plugin.data.wilds.partition import EnvironmentPartition
    from asgdro_plugin.training.trained_model import TrainedModel, load_run

_HOMES = {
    "ASGDRO": "asgdro_plugin.core.step",
    "StepResult": "asgdro_plugin.core.step",
    "EnvironmentPartition": "asgdro_plugin.data.wilds.partition",
    "TrainedModel": "asgdro_plugin.training.trained_model",
    "load_run": "asgdro_plugin.training.trained_model",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
