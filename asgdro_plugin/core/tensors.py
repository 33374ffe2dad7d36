"""Multi-tensor arithmetic that never waits for the device."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


@cache
def at_least_float32(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def positions_by_kind(tensors: Sequence[Tensor]) -> list[list[int]]:
    """Positions that share a device and dtype, which a fused ``_foreach`` kernel requires."""
    kinds: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for position, tensor in enumerate(tensors):
        kinds.setdefault((tensor.device, tensor.dtype), []).append(position)
    return list(kinds.values())


def by_kind(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    return [[tensors[i] for i in positions] for positions in positions_by_kind(tensors)]


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The Euclidean norm of all elements together, in float32 or wider."""
    kinds = by_kind(tensors)
    norms = [n for kind in kinds for n in torch._foreach_norm(kind, 2, dtype=at_least_float32(kind[0].dtype))]
    if len(kinds) > 1:
        norms = [each.to(tensors[0].device) for each in norms]
    norm: Tensor = torch.linalg.vector_norm(torch.stack(norms))
    return norm


def scale_(tensors: Sequence[Tensor], factor: Tensor) -> None:
    for kind in by_kind(tensors):
        torch._foreach_mul_(kind, factor.to(kind[0].device, at_least_float32(kind[0].dtype)))


def copy_(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for positions in positions_by_kind(targets):
        torch._foreach_copy_([targets[i] for i in positions], [sources[i] for i in positions])


class Backup:
    """Copies of some tensors, in storage that is reused for as long as their layout stays the same."""

    def __init__(self) -> None:
        self._originals: Sequence[Tensor] = ()
        self._copies: list[Tensor] = []
        self._layout: list[tuple[torch.Size, torch.dtype, torch.device]] = []

    @torch.no_grad()
    def save(self, tensors: Sequence[Tensor]) -> None:
        layout = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        if layout != self._layout:
            self._copies = [torch.empty_like(tensor) for tensor in tensors]
            self._layout = layout
        copy_(self._copies, tensors)
        self._originals = tensors

    @torch.no_grad()
    def restore(self) -> None:
        copy_(self._originals, self._copies)
