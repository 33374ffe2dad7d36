"""What a method takes from the runner that it is in. This is our own runner; another overrides parts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.stepping import Optimizing
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.target import Classes, Number
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.options import Caching
from asgdro_plugin.features.remembered import remembered_featurizer
from asgdro_plugin.models.encoders.encoder import Encoder
from asgdro_plugin.models.networks import Featurizer, featurizer_on, with_head
from asgdro_plugin.models.options import USER_MODULE, Network
from asgdro_plugin.models.user_module import UserNetwork
from asgdro_plugin.models.vectors import vector_classifier


class Host:
    """Supplies a method's network, optimiser and losses. Each method gets a copy of any ``user_network``."""

    user_network: UserNetwork | None = None
    is_stored = False

    def __init__(self, user_network: UserNetwork | None = None, *, is_stored: bool = False) -> None:
        """``is_stored`` says that a checkpoint will be loaded, so weights that it holds need no download."""
        self.user_network, self.is_stored = user_network, is_stored

    def network(self, task: Task, settings: Network) -> nn.Module:
        if self.user_network is not None:
            return self.user_network.copied(task.input_shape, settings.image_size)
        if (settings.backbone or "").startswith(USER_MODULE):
            raise UserError(
                f"This run is on your {settings.backbone}, and a run keeps no code. In Python, call "
                "asgdro_plugin.load_run(run, model=YourModule()), and evaluate or export what it returns."
            )
        if len(task.input_shape) == 1:
            return vector_classifier(task.input_shape, task.n_outputs, settings)
        is_text = kind_of(task) is Texts
        encoder = Encoder.of(
            settings, None if is_text else task.input_shape, task.encoding, is_stored=self.is_stored
        )
        if is_text and not encoder.is_frozen and (network := encoder.load_with_its_own_head(task.n_outputs)):
            return network
        return with_head(self._featurizer(encoder, settings), task.n_outputs, settings)

    def _featurizer(self, encoder: Encoder, settings: Network) -> Featurizer:
        trains_a_head = settings.trainable_blocks == 0 and not self.is_stored
        if trains_a_head and isinstance(settings, Caching) and settings.feature_cache:
            return remembered_featurizer(encoder, settings, settings.cache_root())
        return featurizer_on(encoder, settings)

    def optimizer(self, network: nn.Module, settings: Optimizing) -> torch.optim.Optimizer:
        return settings.build_optimizer(network)

    def outputs(self, call: Callable[[Inputs], Tensor], inputs: Inputs, rows: Tensor) -> Tensor:
        """A training pass on these rows of the batch."""
        return call(inputs)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (Number if targets.is_floating_point() else Classes).losses(outputs, targets)
