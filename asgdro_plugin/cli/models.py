"""The flags that choose a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.config.flags import CheckpointChoice, DeviceChoice

if TYPE_CHECKING:
    from asgdro_plugin.runs.trained_model import TrainedModel


@dataclass(frozen=True, kw_only=True)
class RunFlags(CheckpointChoice):
    run: Annotated[
        Path,
        Flag("A run's folder, one of its checkpoints, or a sweep's folder, for its winner.", positional=True),
    ]


@dataclass(frozen=True, kw_only=True)
class ModelFlags(DeviceChoice, RunFlags):
    def model(self) -> "TrainedModel":
        from asgdro_plugin.api.serving import load_run
        from asgdro_plugin.training.devices import pick_device

        device = pick_device(self.device)
        return load_run(self.run, self.checkpoint).to(device)
