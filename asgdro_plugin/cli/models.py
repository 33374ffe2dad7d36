"""The flags that choose a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

if TYPE_CHECKING:
    from asgdro_plugin.training.trained_model import TrainedModel


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    run: Positional[Path]
    """A run's folder, or one of its checkpoints."""
    checkpoint: Literal["selected", "last"] = "selected"
    """The model that scored best on validation data, or the latest one."""


@dataclass(frozen=True, kw_only=True)
class ModelFlags(RunFlags):
    device: str = "auto"
    """Where to compute, such as cpu, cuda:1 or mps. auto takes a GPU if there is one."""

    def model(self) -> "TrainedModel":
        from asgdro_plugin.training.devices import pick_device
        from asgdro_plugin.training.trained_model import load_run

        device = pick_device(self.device)
        return load_run(self.run, self.checkpoint).to(device)
