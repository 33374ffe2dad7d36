"""The weights q that group DRO shifts towards the groups with high loss."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from asgdro_plugin.core.tensors import widest_float


class GroupWeights(nn.Module):
    """``q[k] ∝ q[k] · exp(eta · (L[k] + adjustment / √group_sizes[k]))``, starting uniform.

    q is held as float64 logarithms: a large loss cannot overflow, and a small ``eta`` is not
    rounded away among thousands of groups. A group of size 0 has weight 0 for good. This is a
    module so that a host can move and save it with the model.
    """

    log_weights: Tensor
    bonus: Tensor

    def __init__(
        self, num_groups: int, adjustment: float, group_sizes: Sequence[float] | Tensor | None
    ) -> None:
        super().__init__()
        if group_sizes is None and adjustment:
            raise ValueError("adjustment divides by √(group size): pass group_sizes too, or set it to 0.")
        sizes = torch.ones(num_groups) if group_sizes is None else torch.as_tensor(group_sizes)
        sizes = sizes.detach().cpu().double()
        if sizes.shape != (num_groups,):
            raise ValueError(
                f"group_sizes has shape {tuple(sizes.shape)}, but num_groups is {num_groups}. "
                "Give one size per group, with 0 for a group that training lacks."
            )
        if not (sizes.isfinite().all() and (sizes >= 0).all() and sizes.any()):
            raise ValueError("group_sizes must count training examples: none negative, and not all 0.")
        occupied = sizes > 0
        self.register_buffer("log_weights", occupied.double().log().log_softmax(0))
        self.register_buffer("bonus", torch.where(occupied, adjustment / sizes.sqrt(), 0), persistent=False)

    def raised(self, group_losses: Tensor, eta: float, group: int | slice = slice(None)) -> Tensor:
        """``log q`` after the update and before rescaling, for one group or all. Changes nothing."""
        return self.log_weights[group] + eta * (group_losses + self.bonus[group])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GroupWeights":
        # Follow the model to another device, but not to a lower precision.
        device = fn(self.bonus.new_zeros(0, dtype=torch.float32)).device
        self.log_weights = self.log_weights.to(device, widest_float(device))
        self.bonus = self.bonus.to(device, widest_float(device))
        return self
