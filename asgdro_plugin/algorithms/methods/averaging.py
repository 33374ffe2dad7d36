"""``weight_average``: the mean of the weights along training, which evaluation uses in their place."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from asgdro_plugin.core.buffers import BufferSnapshot, buffer_slots
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.networks import batch_norms


class WeightAverage(nn.Module):
    """The running mean of a network's weights. It draws no random numbers and never affects training."""

    steps: Tensor

    def __init__(self, network: nn.Module, start: int, decay: float | None) -> None:
        super().__init__()
        self._start = start
        self._decay = decay
        self.averaged = AveragedModel(network).requires_grad_(False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    @property
    def network(self) -> nn.Module | None:
        """The averaged network, or None until the average has begun."""
        return self.averaged.module if self.averaged.n_averaged else None

    @torch.no_grad()
    def follow(
        self, network: nn.Module, calls: Sequence[Callable[[nn.Module], Tensor]], *, waits: bool = False
    ) -> None:
        """Take in the weights after a step. ``calls`` pass that step's examples through a network."""
        self.steps += 1
        if self.steps <= self._start or waits:
            return
        pairs = zip(batch_norms(self.averaged), batch_norms(network), strict=True)
        live = [layer for layer, trained in pairs if trained.training and layer.running_mean is not None]
        statistics = BufferSnapshot()
        if self.network is not None:  # AveragedModel would overwrite them with those of the latest weights.
            statistics.save([slot for layer in live for slot in buffer_slots(layer)])
        # Set only for the call, since a function made on the spot cannot be pickled with the model.
        self.averaged.multi_avg_fn = None if self._decay is None else get_ema_multi_avg_fn(self._decay)
        self.averaged.update_parameters(network)
        self.averaged.multi_avg_fn = None
        statistics.restore()
        if live:  # Averaged weights give other activations, so they need separate running statistics.
            with evaluating(self.averaged):
                for layer in live:
                    layer.training = True
                for call in calls:
                    call(self.averaged.module)
