"""Snapshots of a model's buffers, such as batch norm's running statistics and counters."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from asgdro_plugin.core.tensors import Backup

Slot = tuple[dict[str, Tensor | None], str]


def buffer_slots(model: nn.Module) -> list[Slot]:
    return [(module._buffers, name) for module in model.modules() for name in module._buffers]


def power_iteration_slots(model: nn.Module) -> list[Slot]:
    """The vectors that spectral norm refines at every call, in PyTorch's newer form and its older."""
    slots: list[Slot] = []
    for module in model.modules():
        stems = [hook.name for hook in module._forward_pre_hooks.values() if isinstance(hook, SpectralNorm)]
        for stem in [""] if isinstance(module, _SpectralNorm) else stems:
            slots += [
                (module._buffers, name) for name in (f"{stem}_u", f"{stem}_v") if name in module._buffers
            ]
    return slots


def writable_buffers(slots: list[Slot]) -> list[Tensor]:
    return [buffer for table, name in slots if (buffer := table[name]) is not None and _is_writable(buffer)]


def _is_writable(buffer: Tensor) -> bool:
    if buffer.layout != torch.strided or buffer.is_inference():
        return False
    return buffer.is_contiguous() or 0 not in buffer.stride()


class BufferSnapshot:
    """Covers any layer with running state, whether it updates a buffer in place or replaces it."""

    def __init__(self) -> None:
        self._backup = Backup()
        self._contents: list[tuple[Slot, Tensor | None]] = []

    def save(self, slots: list[Slot]) -> None:
        if not (slots or self._contents):
            return
        self._backup.save(writable_buffers(slots))
        self._contents = [((table, name), table[name]) for table, name in slots]

    def restore(self) -> None:
        if self._contents:
            self._backup.restore()
        for (table, name), buffer in self._contents:
            table[name] = buffer
