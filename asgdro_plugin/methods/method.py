"""What runners and analyses ask of a model in training, and what all that train share: the one step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from traceback import walk_tb
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from asgdro_plugin.core.batch import LossFunction
from asgdro_plugin.core.step import ASGDRO, StepResult
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Source, Task
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.methods.host import Host
from asgdro_plugin.methods.precision import in_precision, loss_scaler
from asgdro_plugin.methods.stepping import Stepping

EVALUATION_BATCH = 64  # DomainBed's
MAX_SKIPPED_IN_A_ROW = 25


class Method(nn.Module, ABC):
    def __init__(self, task: Task, settings: Stepping) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.weighted_groups = settings.weighted_groups(task)
        self.evaluation_batch = min(EVALUATION_BATCH, settings.micro_batch or EVALUATION_BATCH)

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """Logits, or the predicted number."""

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """One step, which here only measures. ``groups`` stays on the CPU, so as not to stall a GPU."""
        loss = self.measured_losses(inputs, targets).mean()
        return StepResult(loss, loss[None], torch.ones_like(loss)[None], skipped=False)

    def prepare(self, data: GroupedData) -> GroupedData:
        """The data in the form that training takes, such as the outputs of a frozen part."""
        return data

    def distribute(self) -> None:
        """From now on, share each step with the other processes of the default group."""
        raise UserError("This algorithm runs in one process. Drop torchrun; a sweep uses several GPUs.")

    def set_learning_rate(self, rate: float) -> None:
        pass

    def training_state(self) -> dict[str, Any]:
        """What resuming needs beside ``state_dict``."""
        return {}

    def load_training_state(self, saved: Mapping[str, Any]) -> None:
        pass

    @property
    def current_group_weights(self) -> Tensor:
        return torch.ones(1)

    def reading(self, source: Source) -> Source:
        """The same examples, preprocessed as this method takes them."""
        return source

    def as_evaluated(self) -> nn.Module:
        """One differentiable path from inputs to the scored outputs. The method may not train afterwards."""
        return self

    def frozen_part(self, inputs: Inputs) -> Inputs:
        """What the trained part sees."""
        return inputs

    def measured_losses(self, inputs: Inputs, targets: Tensor) -> Tensor:
        """Each example's training loss."""
        return Host().losses(self(inputs), targets)

    def measured_apart(self, positions: Rows, domains: Rows) -> list[Rows]:
        """The sets of examples that may share a batch of ``measured_losses``."""
        return [positions]


class Trained(Method):
    """Its ``state_dict`` holds the trained network and the group weights."""

    def __init__(
        self, task: Task, settings: Stepping, host: Host, network: nn.Module, **untrained: nn.Module
    ) -> None:
        super().__init__(task, settings)
        for name, part in untrained.items():
            self.add_module(name, part)
        self.host, self.network, self._skipped_in_a_row = host, network, 0
        self._built_optimizer, options = host.optimizer(network, settings), settings.step_options(task)
        try:
            self.robust = ASGDRO(network, self._built_optimizer, len(self.weighted_groups) or 1, **options)
        except ValueError as error:
            raise UserError(str(error)) from error
        self.group_weights = self.robust.weights
        if self.robust.options.follows_momentum:
            self.gradient_momentum = self.robust.momentum

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.robust.optimizer

    @optimizer.setter
    def optimizer(self, replacement: torch.optim.Optimizer) -> None:
        self.robust.optimizer = replacement

    @property
    def scaler(self) -> torch.amp.GradScaler | None:
        """Made on first use, since a host chooses the device after building the method."""
        if self.robust.scaler is None:
            self.robust.scaler = loss_scaler(self.settings.precision, self._device)
        return self.robust.scaler

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def current_group_weights(self) -> Tensor:
        return self.robust.group_weights

    def set_learning_rate(self, rate: float) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = rate

    def training_state(self) -> dict[str, Any]:
        optimizer, scaler = self.optimizer.state_dict(), self.scaler and self.scaler.state_dict()
        return {"optimizer": optimizer, "scaler": scaler, "skipped_in_a_row": self._skipped_in_a_row}

    def load_training_state(self, saved: Mapping[str, Any]) -> None:
        self.optimizer.load_state_dict(saved["optimizer"])
        if self.scaler:
            self.scaler.load_state_dict(saved["scaler"])
        self._skipped_in_a_row = saved["skipped_in_a_row"]

    def take_step(self, losses: LossFunction, *batch: Any, groups: Tensor) -> StepResult:
        """As ``asgdro_plugin.ASGDRO.step``, with the algorithm's settings."""
        if self.settings.fast_paths and self.optimizer is self._built_optimizer:
            _fuse(self.optimizer, self._device)
        self.robust.scaler = self.scaler
        losses = in_precision(losses, self.settings.precision, self._device)
        try:
            result = self.robust.step(losses, *batch, groups=groups if self.weighted_groups else 0 * groups)
        except ValueError as error:
            raisers = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
            if not any(isinstance(raiser, _BatchNorm) for raiser in raisers):
                raise
            raise UserError(
                f"Batch norm refused its input ({first_line(error)}). Raise batch_size, micro_batch, "
                'ascent_fraction or image_size, or set "freeze_bn": true.'
            ) from error
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if result.skipped else 0
        if self._skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"Training has diverged: the loss or gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps "
                "in a row. Lower lr or rho, set max_grad_norm, or look for NaN in the data. "
                "Other settings need a new output folder."
            )
        return result


def _fuse(optimizer: torch.optim.Optimizer, device: torch.device) -> None:
    """Have Adam update a parameter in one kernel. Fused SGD fails if a parameter's first gradient is late."""
    if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW) and not optimizer.state:
        for group in optimizer.param_groups:
            if device.type in ("cpu", "cuda") and group["fused"] is None and group["foreach"] is None:
                group["fused"] = True
