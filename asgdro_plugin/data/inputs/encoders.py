"""The defaults of a run on a frozen encoder. docs/defaults.md gives the validation scores behind them."""

from collections.abc import Mapping
from math import log10
from typing import Any

from asgdro_plugin.hparams import Choice, Space, fixed, power_of_ten


def rate_near(rate: float) -> dict[str, Choice]:
    return {"lr": power_of_ten(rate, log10(rate) - 1, log10(rate) + 0.5)}


HEAD = rate_near(1e-3) | fixed(optimizer="adamw", weight_decay=0.01)


def on_encoder(encoder: str, given: Mapping[str, Any]) -> Space | None:
    """None where everything trains, as random weights do, and a backbone that the user names."""
    blocks = given.get(
        "trainable_blocks", None if "backbone" in given or not given.get("pretrained", True) else 0
    )
    if blocks is None:
        return None
    space = fixed(backbone=encoder, trainable_blocks=blocks, scheduler="cosine", warmup_steps=10)
    return space | (rate_near(1e-4) if blocks else HEAD | fixed(batch_size=64, epochs=10, adjustment=5.0))
