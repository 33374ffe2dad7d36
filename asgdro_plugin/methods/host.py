"""What a method takes from the runner that it is in. This is our own runner; another overrides parts."""

from collections.abc import Callable
from pkgutil import resolve_name

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.data.inputs.registry import kind_of
from asgdro_plugin.methods.stepping import Optimizing
from asgdro_plugin.models.settings import Network


class Host:
    def network(self, task: Task, settings: Network) -> nn.Module:
        network: nn.Module = resolve_name(kind_of(task).network)(task.input_shape, task.n_outputs, settings)
        return network

    def optimizer(self, network: nn.Module, settings: Optimizing) -> torch.optim.Optimizer:
        return settings.build_optimizer(network)

    def outputs(self, call: Callable[[Inputs], Tensor], inputs: Inputs, rows: Tensor) -> Tensor:
        """A training pass on these rows of the batch."""
        return call(inputs)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if targets.is_floating_point():
            return (outputs - targets).square().mean(1)
        return F.cross_entropy(outputs, targets, reduction="none")
