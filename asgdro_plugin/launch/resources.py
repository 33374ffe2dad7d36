"""Dividing a machine's GPUs and cores among workers."""

import os
import shutil
from dataclasses import dataclass
from itertools import takewhile

from asgdro_plugin.allotment import CORES, NEEDS_GPU, usable_cores
from asgdro_plugin.errors import UserError

MAX_DEFAULT_CPU_WORKERS = 4  # Each may need several gigabytes.


@dataclass(frozen=True)
class Slot:
    threads: int
    """Its share of the cores."""
    gpu: str | None
    """The value for ``CUDA_VISIBLE_DEVICES``, or None to leave it."""
    needs_gpu: bool = False

    @property
    def environment(self) -> dict[str, str]:
        visible = {} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu}
        return {CORES: str(self.threads), **visible, **({NEEDS_GPU: "1"} if self.needs_gpu else {})}


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in listed.split(",") if name.strip()]
        return list(dict.fromkeys(takewhile(lambda name: not name.startswith(("-", "NoDev")), names)))
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):  # Spares the import of torch.
        return []
    import torch

    return [str(number) for number in range(torch.cuda.device_count())]


def slots(workers: int | None, jobs: int, *, use_gpus: bool | None = None) -> list[Slot]:
    """One worker per GPU unless told otherwise. ``use_gpus`` None uses them where there are any."""
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give 1 or more.")
    gpus = [] if use_gpus is False else visible_gpus()
    if use_gpus and not gpus:
        raise UserError("No GPU is visible. Check CUDA_VISIBLE_DEVICES, or use --command_launcher local.")
    if use_gpus:
        from asgdro_plugin.training.devices import require_cuda

        require_cuda()
    count = min(workers or len(gpus) or min(usable_cores(), MAX_DEFAULT_CPU_WORKERS), max(jobs, 1))
    threads = max(1, usable_cores() // count)
    no_gpu = "" if use_gpus is False else None
    return [Slot(threads, gpus[i % len(gpus)] if gpus else no_gpu, bool(use_gpus)) for i in range(count)]
