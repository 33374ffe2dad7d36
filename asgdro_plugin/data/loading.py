"""Loading batches, in this process or in workers, with the same result either way."""

import signal
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from asgdro_plugin.allotment import own_cores
from asgdro_plugin.data.grouped import Inputs, Rows, Split, TensorSource
from asgdro_plugin.errors import STOP_SIGNALS, UserError, first_line
from asgdro_plugin.seeding import seed_hash

MAX_DEFAULT_WORKERS = 8


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor
    groups: Tensor


@dataclass(frozen=True)
class InOrder:
    """The positions of each batch in one pass over a split."""

    size: int
    batch_size: int

    @property
    def numbers(self) -> range:
        return range(-(-self.size // self.batch_size))

    def __call__(self, number: int) -> Rows:
        return np.arange(number * self.batch_size, min((number + 1) * self.batch_size, self.size))


@dataclass
class _Batches(Dataset[Batch | UserError]):
    split: Split
    positions_of: Callable[[int], Rows]
    seed: int

    def __getitem__(self, number: int) -> Batch | UserError:
        try:
            positions = self.positions_of(number)
            with seeded(seed_hash(self.seed, number)):
                inputs = self.split.source.load(self.split.rows[positions])
            batch = Batch(inputs, self.split.targets[positions], self.split.groups[positions])
            if get_worker_info():
                _share(batch)
        except UserError as error:
            return error  # Raised in a worker, it would arrive with a traceback inside its message.
        return batch


def _share(part: object) -> None:
    """The worker's queue would do this in a thread that drops a failed batch, so the run would hang."""
    if isinstance(part, Mapping | list | tuple):
        for item in part.values() if isinstance(part, Mapping) else part:
            _share(item)
    elif hasattr(part, "share_memory_"):
        try:
            part.share_memory_()
        except RuntimeError as error:
            raise UserError(
                f"A loader worker ran out of shared memory ({first_line(error)}). Enlarge /dev/shm, as with "
                'docker run --shm-size 8g, or set "num_workers": 0 in the hyperparameters. Results are the '
                "same either way, and a run resumes."
            ) from None


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Give augmentation its own random stream, leaving the model's as it was."""
    state = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(state)


def worker_count(split: Split, device: torch.device, chosen: int | None) -> int:
    """By default none for data in memory, nor on a CPU, whose cores are better spent on the model."""
    if getattr(split.source, "loads_in_process", False):  # It may need the model's device.
        return 0
    if chosen is not None:
        return chosen
    if isinstance(split.source, TensorSource) or device.type == "cpu":
        return 0
    return min(MAX_DEFAULT_WORKERS, own_cores() - 1)


def load_batches(
    split: Split,
    positions_of: Callable[[int], Rows],
    numbers: range,
    *,
    seed: int,
    workers: int | None,
    device: torch.device,
) -> Generator[Batch, None, None]:
    """The numbered batches, with inputs and targets on the device and groups on the CPU."""
    loader = DataLoader(
        _Batches(split, positions_of, seed),
        batch_size=None,
        sampler=numbers,
        num_workers=min(len(numbers), worker_count(split, device, workers)),
        collate_fn=_unchanged,
        worker_init_fn=_ignore_stop_signals,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # Otherwise starting a loader draws from the model's stream.
    )
    batches = iter(loader)
    try:
        for batch in batches:
            if isinstance(batch, UserError):
                raise batch
            yield Batch(to_device(batch.inputs, device), to_device(batch.targets, device), batch.groups)
    finally:
        if hasattr(batches, "_shutdown_workers"):  # A traceback would keep them alive.
            batches._shutdown_workers()


def _ignore_stop_signals(worker: int) -> None:
    """A terminal or Slurm signals all processes. Workers must last until the checkpoint is written."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unchanged(batch: object) -> object:
    return batch


def to_device(inputs: Inputs, device: torch.device) -> Inputs:
    if isinstance(inputs, Mapping):
        return {name: to_device(tensor, device) for name, tensor in inputs.items()}
    if isinstance(inputs, list):
        return [to_device(item, device) for item in inputs]
    return inputs.to(device, non_blocking=device.type == "cuda")
