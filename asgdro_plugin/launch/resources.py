"""Dividing a machine's GPUs and cores among workers."""

import os
import shutil
from dataclasses import dataclass
from itertools import takewhile

from asgdro_plugin.errors import UserError

MAX_DEFAULT_CPU_WORKERS = 4  # Each may need several gigabytes.


@dataclass(frozen=True)
class Slot:
    threads: int
    gpu: str | None
    """The value for ``CUDA_VISIBLE_DEVICES``, or None to leave it."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    count = min(workers or len(gpus) or min(usable_cores(), MAX_DEFAULT_CPU_WORKERS), max(jobs, 1))
    threads = max(1, usable_cores() // count)
    no_gpu = "" if use_gpus is False else None
    return [Slot(threads, gpus[i % len(gpus)] if gpus else no_gpu) for i in range(count)]
