"""The processes that share one run under ``torchrun``. Usually there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from asgdro_plugin.errors import UserError
from asgdro_plugin.training.devices import best_kind, pick_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """This process's device, and its place among those of the run."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, by rank. All must call it, so it is also a meeting point."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values


@contextmanager
def joining(device_name: str) -> Iterator[Processes]:
    """Pick this process's device and, under ``torchrun``, join the others for the length of the block."""
    size = int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1
    if size == 1:
        yield Processes(pick_device(device_name))
        return
    if device_name not in ("auto", "cpu", "cuda"):
        raise UserError(f"Under torchrun each process takes its own GPU. Remove --device {device_name}.")
    uses_gpus = device_name == "cuda" or (device_name == "auto" and best_kind() == "cuda")
    device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}" if uses_gpus else "cpu")
    dist.init_process_group("nccl" if uses_gpus else "gloo")
    try:
        yield Processes(device, dist.get_rank(), size)
        if not uses_gpus:
            dist.barrier()  # In PyTorch 2.6, closing gloo can hang while it still holds a tensor of Python's.
    finally:
        dist.destroy_process_group()
