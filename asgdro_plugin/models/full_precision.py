"""Keeping float32 products in float32, where PyTorch or the user lets a device round their inputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")


@contextmanager
def full_precision() -> Iterator[None]:
    """No TF32 in cuDNN or in matrix products, and no bfloat16 in a CPU's. The settings come back after."""
    cudnn = torch.backends.cudnn
    matmul = _readable(torch.get_float32_matmul_precision, "highest")
    convolutions = _readable(lambda: cudnn.allow_tf32, True)
    with ExitStack() as undo:
        for switch in _switches_by_operation():
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        undo.callback(torch.set_float32_matmul_precision, matmul)
        undo.callback(setattr, cudnn, "allow_tf32", convolutions)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for switch in _switches_by_operation():
            switch.fp32_precision = "ieee"
        yield


def _switches_by_operation() -> list[Any]:
    """Newer releases have them, and raise an error where they disagree with the older two."""
    backends: Any = torch.backends
    if not hasattr(backends.cudnn, "conv"):
        return []
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]


def _readable(read: Callable[[], Value], default: Value) -> Value:
    try:
        return read()
    except RuntimeError:  # The user has set the newer switches.
        return default
