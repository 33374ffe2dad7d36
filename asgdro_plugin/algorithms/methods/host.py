"""What a method takes from the runner that it is in. This is our own runner; another overrides parts."""

from collections.abc import Callable
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.stepping import Optimizing
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.data.target import Classes, Number
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.hub import USER_MODULE
from asgdro_plugin.models.options import Network
from asgdro_plugin.models.user_module import UserNetwork


class Host:
    """Supplies a method's network, optimiser and losses. Each method gets a copy of any ``user_network``."""

    user_network: UserNetwork | None = None

    def __init__(self, user_network: UserNetwork | None = None) -> None:
        self.user_network = user_network

    def network(self, task: Task, settings: Network) -> nn.Module:
        if self.user_network is not None:
            return self.user_network.copied(task.input_shape, settings.image_size)
        if (settings.backbone or "").startswith(USER_MODULE):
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
        return (Number if targets.is_floating_point() else Classes).losses(outputs, targets)
