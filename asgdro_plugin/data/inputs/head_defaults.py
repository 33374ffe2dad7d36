"""The defaults of a run on a frozen encoder."""

from collections.abc import Mapping
from typing import Any

from asgdro_plugin.config.distributions import Choice, Space, fixed, near


def rate_near(rate: float) -> dict[str, Choice]:
    return {"lr": near(rate)}


HEAD = rate_near(1e-3) | fixed(optimizer="adamw", weight_decay=0.01)


def on_encoder(encoder: str, steering: Mapping[str, Any]) -> Space | None:
    """None where everything trains, as random weights do, and a backbone that the user names."""
    blocks = steering.get(
        "trainable_blocks", None if "backbone" in steering or not steering.get("pretrained", True) else 0
    )
    if blocks is None:
        return None
    space = fixed(backbone=encoder, trainable_blocks=blocks, scheduler="cosine", warmup_steps=10)
    return space | (rate_near(1e-4) if blocks else HEAD | fixed(batch_size=64, epochs=10, adjustment=5.0))
