"""Calling a network through ``torch.compile``."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError, first_line


def compiled_call(network: nn.Module, *inputs: Any) -> Tensor:
    """The network is not wrapped, so its checkpoints have the same keys with and without."""
    from torch._dynamo.exc import BackendCompilerFailed

    try:
        return _compiled()(network, *inputs)
    except BackendCompilerFailed as error:
        raise UserError(
            f"torch.compile failed ({first_line(error)}). It needs a C++ compiler, and Triton on a GPU. "
            "Install them, or switch compile off."
        ) from error


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(lambda network, *inputs: network(*inputs))
