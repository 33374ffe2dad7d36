"""Training and scoring in half precision."""

import torch

from asgdro_plugin.core.batch import LossFunction
from asgdro_plugin.errors import UserError, first_line

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def in_precision(losses: LossFunction, precision: str, device: torch.device) -> LossFunction:
    """The loss function under autocast. Parameters, ε and the optimiser's state stay in float32."""
    if precision not in HALF_TYPES:
        return losses
    try:
        autocast = torch.autocast(device.type, HALF_TYPES[precision])
        with autocast:  # For most devices PyTorch only warns, and goes on in float32.
            if not torch.is_autocast_enabled(device.type):
                raise RuntimeError("PyTorch has no autocast for it")
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"{device} cannot compute in {precision} ({first_line(error)}). Use fp32.") from None
    cast: LossFunction = autocast(losses)
    return cast


def loss_scaler(precision: str, device: torch.device) -> torch.amp.GradScaler | None:
    """A scaler for fp16, in which small gradients would vanish. bf16 has float32's range and needs none."""
    return torch.amp.GradScaler(device.type) if precision == "fp16" else None
