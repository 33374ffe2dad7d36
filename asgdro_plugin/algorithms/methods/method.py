"""``Method``, a model as runners and analyses see it, and ``Trained``, one that takes the ASGDRO step."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.algorithms.base.stepping import Stepping
from asgdro_plugin.algorithms.methods.averaging import WeightAverage
from asgdro_plugin.algorithms.methods.batch_norm_errors import naming_batch_norm_errors
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.algorithms.methods.precision import in_precision, loss_scaler
from asgdro_plugin.core.batch import BatchError, LossFunction
from asgdro_plugin.core.step import ASGDRO, StepResult
from asgdro_plugin.data.batches import to_device
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Source, Split, Task, in_batches
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.fast_paths import naming_compile_failures
from asgdro_plugin.models.modes import evaluating

EVALUATION_BATCH = 64  # DomainBed's
MAX_SKIPPED_IN_A_ROW = 25


class Method(nn.Module, ABC):
    """A model that an algorithm has built for a task. By itself it trains nothing."""

    schedule: Schedule
    step: int
    """Our runner sets both. The step counts from 0."""
    is_tiny = False
    """Whether a pass is so short that a CPU's threads would only wait for each other."""

    def __init__(self, task: Task, settings: Stepping) -> None:
        super().__init__()
        self.task = task
        self.settings = settings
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

    @property
    def learning_rate(self) -> float:
        return 0.0

    @torch.no_grad()
    def outputs_for(self, split: Split) -> Tensor:
        """The outputs for a split, computed in eval mode and in batches, and returned on the CPU."""
        parts = in_batches(split.rows, self.evaluation_batch)
        with evaluating(self):
            return torch.cat([self(to_device(split.source.load(rows), self.device)).cpu() for rows in parts])

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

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

    def as_exported(self) -> nn.Module:
        """The path of ``as_evaluated``, in plain operations that a tracer can follow."""
        return self.as_evaluated()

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
    """A method that trains a network. Its ``state_dict`` holds the network and the group weights."""

    def __init__(
        self, task: Task, settings: Stepping, host: Host, network: nn.Module, **untrained: nn.Module
    ) -> None:
        super().__init__(task, settings)
        for name, part in untrained.items():
            self.add_module(name, part)
        if type(host) is not Host:
            settings.check_suits_a_host()
        self.host = host
        self.network = network
        self._skipped_in_a_row = 0
        self._built_optimizer = host.optimizer(network, settings)
        options = settings.step_options(task)
        try:
            self.robust = ASGDRO(network, self._built_optimizer, len(self.weighted_groups) or 1, **options)
        except ValueError as error:
            raise UserError(str(error)) from error
        self.group_weights = self.robust.weights
        self._perturbing = self.robust.options
        self._starts_late = settings.first_perturbed(sys.maxsize) > 0
        if self._starts_late and type(host) is not Host:
            raise UserError(
                "A host does not say how long its run is. Remove sharpness_start, or use `asgdro train`."
            )
        if self.robust.options.follows_momentum:
            self.gradient_momentum = self.robust.momentum
        self.weight_average: WeightAverage | None = None

    @property
    def evaluated_network(self) -> nn.Module:
        averaged = None if self.weight_average is None else self.weight_average.network
        return self.network if averaged is None else averaged

    def settle_on_average(self) -> None:
        """Make any average the network itself, after which it may not train."""
        if self.weight_average is not None:
            self.network.load_state_dict(self.evaluated_network.state_dict())
            self.weight_average = None

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.robust.optimizer

    @optimizer.setter
    def optimizer(self, replacement: torch.optim.Optimizer) -> None:
        self.robust.optimizer = replacement

    @property
    def scaler(self) -> torch.amp.GradScaler | None:
        """The loss scaler, if any. It is made on first use, since a host chooses the device late."""
        if self.robust.scaler is None:
            self.robust.scaler = loss_scaler(self.settings.precision, self.device)
        return self.robust.scaler

    @property
    def current_group_weights(self) -> Tensor:
        return self.robust.group_weights

    @property
    def steps_before_perturbation(self) -> int:
        if not self._starts_late:
            return 0
        return max(0, self.settings.first_perturbed(self.schedule.steps) - self.step)

    def set_learning_rate(self, rate: float) -> None:
        first = self.learning_rate
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.setdefault("share_of_first_lr", group["lr"] / first if first else 1.0)

    @property
    def learning_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def training_state(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict() if self.scaler else None,
            "skipped_in_a_row": self._skipped_in_a_row,
        }

    def load_training_state(self, saved: Mapping[str, Any]) -> None:
        self.optimizer.load_state_dict(saved["optimizer"])
        if self.scaler:
            self.scaler.load_state_dict(saved["scaler"])
        self._skipped_in_a_row = saved["skipped_in_a_row"]

    def take_step(self, losses: LossFunction, *batch: Any, groups: Tensor) -> StepResult:
        """Take one ``asgdro_plugin.ASGDRO.step``, with the algorithm's settings."""
        if self.optimizer is self._built_optimizer and not self.optimizer.state:
            self._ready_optimizer()
        if self._starts_late:
            lead = 1 if self._perturbing.follows_momentum else 0  # Momentum needs a step to find its way.
            has_begun = self.steps_before_perturbation <= lead
            self.robust.options = self._perturbing if has_begun else replace(self._perturbing, rho=0.0)
        losses = naming_batch_norm_errors(losses, self)
        if self.settings.precision != "fp32":
            self.robust.scaler = self.scaler
            losses = in_precision(losses, self.settings.precision, self.device)
        if not self.weighted_groups:
            groups = 0 * groups
        try:
            with naming_compile_failures():
                result = self.robust.step(losses, *batch, groups=groups)
        except BatchError as error:
            raise UserError(str(error)) from error
        self._count_skipped(result)
        return result

    def _count_skipped(self, result: StepResult) -> None:
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if result.skipped else 0
        if self._skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"Training has diverged: the loss or gradient was not finite in {MAX_SKIPPED_IN_A_ROW} steps "
                "in a row. Lower lr or rho, set max_grad_norm, or look for NaN in the data. "
                "Other settings need a new output folder."
            )

    def _ready_optimizer(self) -> None:
        groups = self.optimizer.param_groups
        known = {parameter for group in groups for parameter in group["params"]}
        if left_out := [name for name, p in self.named_parameters() if p.requires_grad and p not in known]:
            raise UserError(f"{left_out[0]} is in no optimiser. Set method.optimizer once you have added it.")
        # Adam then updates a parameter in one kernel. Fused SGD fails if a first gradient is late.
        is_adam = isinstance(self.optimizer, torch.optim.Adam | torch.optim.AdamW)
        if self.settings.fast_paths and is_adam and self.device.type in ("cpu", "cuda"):
            for group in groups:
                if group["fused"] is None and group["foreach"] is None:
                    group["fused"] = True
