"""What a method takes from the runner that it is in. This is our own runner; another overrides parts."""

from collections.abc import Callable
from pkgutil import resolve_name

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.data.inputs.registry import kind_of
from asgdro_plugin.errors import UserError
from asgdro_plugin.hub import OWN_MODULE
from asgdro_plugin.methods.stepping import Optimizing
from asgdro_plugin.models.own import OwnNetwork
from asgdro_plugin.models.settings import Network


class Host:
    own: OwnNetwork | None = None

    def __init__(self, own: OwnNetwork | None = None) -> None:
        """``own`` is a user's network. Each method gets a copy."""
        self.own = own

    def network(self, task: Task, settings: Network) -> nn.Module:
        if self.own is not None:
            return self.own.copied(task.input_shape, settings.image_size)
        if (settings.backbone or "").startswith(OWN_MODULE):
            raise UserError(
                f"This run is on your {settings.backbone}, and a run keeps no code. In Python, call "
                "asgdro_plugin.load_run(run, model=YourModule()), and evaluate or export what it returns."
            )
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
