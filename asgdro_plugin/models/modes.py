"""Switching a model to eval mode for a while, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from asgdro_plugin.core.buffers import BufferSnapshot, buffer_slots


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each layer has its own mode again, which ``model.train()`` alone would not give."""
    modes = {layer: layer.training for layer in model.modules()}
    try:
        model.eval()
        yield
    finally:
        model.train(modes[model])  # Some layers drop here what they cached in eval mode.
        for layer, mode in modes.items():
            layer.training = mode


@contextmanager
def measuring(model: nn.Module) -> Iterator[None]:
    """Eval mode with gradients on, on one device. Afterwards modes and buffers are as before."""
    if not isinstance(model, nn.Module):
        raise TypeError("model must be the torch.nn.Module itself, not its parameters.")
    buffers = BufferSnapshot()
    with torch.inference_mode(False), torch.enable_grad(), evaluating(model), _unreplicated(model):
        buffers.save(buffer_slots(model))
        try:
            yield
        finally:
            buffers.restore()


@contextmanager
def _unreplicated(model: nn.Module) -> Iterator[None]:
    """On several GPUs DataParallel calls copies of the layers, which a hook cannot tell apart."""
    devices = {layer: layer.device_ids for layer in model.modules() if isinstance(layer, nn.DataParallel)}
    try:
        for layer, ids in devices.items():
            layer.device_ids = ids[:1]
        yield
    finally:
        for layer, ids in devices.items():
            layer.device_ids = ids
