"""Reading a trainer's set-up, and refusing one in which the step would go wrong without a sign."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from asgdro_plugin.core.step import ASGDRO
from asgdro_plugin.errors import UserError, unknown_name

STEP_OPTIONS = [name for name, each in signature(ASGDRO).parameters.items() if each.kind is each.KEYWORD_ONLY]


def check_options(options: Mapping[str, Any], **trainers_own: str) -> None:
    """``trainers_own`` maps an option of the step to the trainer's setting for it."""
    for name in options:
        if name in trainers_own:
            raise UserError(f"The trainer takes care of {name}. Remove it, and use {trainers_own[name]}.")
        if name not in STEP_OPTIONS:
            raise unknown_name("option", name, STEP_OPTIONS)


def unwrapped(optimizer: Any) -> Any:
    """The one inside Accelerate's wrapper."""
    return optimizer.optimizer if hasattr(optimizer, "gradient_state") else optimizer


def sharded(setup: str) -> UserError:
    return UserError(
        f"The perturbation needs all weights and their gradients in each process, which {setup} does not "
        "give. Use one device, or plain DistributedDataParallel."
    )


def check_accelerator(accelerator: Any) -> None:
    kind = accelerator.distributed_type.value
    if kind != "NO" and not kind.startswith("MULTI_"):
        raise sharded(kind)
    if getattr(getattr(accelerator, "parallelism_config", None), "non_data_parallel_size", 1) > 1:
        raise sharded("tensor or context parallelism")
    if accelerator.mixed_precision == "fp8":
        raise UserError("fp8 would round the perturbation away. Use bf16.")
