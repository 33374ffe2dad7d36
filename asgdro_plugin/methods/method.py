"""What every algorithm has in common: it hands its losses to the one step."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from asgdro_plugin.core.step import ASGDRO, StepResult
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.methods.divergence import DivergenceGuard
from asgdro_plugin.methods.optimizers import build_optimizer
from asgdro_plugin.methods.spec import MethodSpec


class Method(nn.Module, ABC):
    """Its ``state_dict`` holds the trained network and the group weights."""

    def __init__(self, spec: MethodSpec, task: Task, hparams: Hparams, network: nn.Module) -> None:
        super().__init__()
        self.task, self.hparams, self.reweights = task, hparams, spec.reweights
        self.network = network
        optimizer = build_optimizer(network, hparams, is_text=task.is_text)
        try:
            self.robust = ASGDRO(
                network,
                optimizer,
                len(task.group_names) if spec.reweights else 1,
                rho=hparams.rho if spec.perturbs else 0.0,
                eta=hparams.groupdro_eta,
                adjustment=hparams.adjustment if spec.reweights else 0.0,
                group_sizes=task.group_sizes if spec.reweights else None,
                adaptive=hparams.adaptive,
                perturbation=hparams.perturbation,
                micro_batch=hparams.micro_batch,
                max_grad_norm=hparams.max_grad_norm,
                max_groups=hparams.max_groups,
            )
        except ValueError as error:
            raise UserError(str(error)) from error
        self.group_weights = self.robust.weights
        self.guard = DivergenceGuard()

    @property
    def optimizer(self) -> torch.optim.Optimizer:
        return self.robust.optimizer

    @abstractmethod
    def forward(self, inputs: Inputs) -> Tensor:
        """Logits."""

    @abstractmethod
    def losses(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> Tensor:
        """One training loss per example."""

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """One step. ``groups`` stays on the CPU, where reading it does not stall the device."""
        step_groups = groups if self.reweights else torch.zeros_like(groups)
        try:
            result = self.robust.step(self.losses, inputs, targets, groups, groups=step_groups)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError(
                "Batch norm was given a single value per channel. Raise batch_size, micro_batch or "
                'image_size, or set "freeze_bn": true.'
            ) from error
        self.guard.count(skipped=result.skipped)
        return result


def domain_sizes(groups: Tensor) -> list[int]:
    """The length of each domain's run of examples in a batch."""
    sizes: list[int] = groups.unique_consecutive(return_counts=True)[1].tolist()
    return sizes
