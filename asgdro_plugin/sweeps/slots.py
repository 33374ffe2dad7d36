"""Dividing a machine's GPUs and cores among workers."""

import os
import shutil
from dataclasses import dataclass
from itertools import takewhile

from asgdro_plugin.errors import UserError
from asgdro_plugin.resources import CORES, NEEDS_GPU, usable_cores

MAX_DEFAULT_CPU_WORKERS = 4  # Each may need several gigabytes.


@dataclass(frozen=True)
class Slot:
    """What one worker may use."""

    threads: int
    """Its share of the cores."""
    gpu: str | None
    """The value for ``CUDA_VISIBLE_DEVICES``, or None to leave it."""
    needs_gpu: bool = False

    @property
    def environment(self) -> dict[str, str]:
        variables = {CORES: str(self.threads)}
        if self.gpu is not None:
            variables["CUDA_VISIBLE_DEVICES"] = self.gpu
        if self.needs_gpu:
            variables[NEEDS_GPU] = "1"
        return variables


def visible_gpus() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in listed.split(",") if name.strip()]
        return list(dict.fromkeys(takewhile(lambda name: not name.startswith(("-", "NoDev")), names)))
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):  # Spares the import of torch.
        return []
    import torch

    return [str(number) for number in range(torch.cuda.device_count())]


def slots(workers: int | None, jobs: int, *, needs_gpus: bool = False, device: str = "auto") -> list[Slot]:
    """One worker per GPU, or else per core, unless ``workers`` says otherwise.

    Args:
        workers: How many jobs run at a time.
        jobs: How many there are.
        needs_gpus: Refuse a machine that has none.
        device: The jobs' ``--device``. One that names a single device is shared by all workers.
    """
    if workers is not None and workers < 1:
        raise UserError(f"--workers is {workers}. Give 1 or more.")
    takes_any_gpu = device in ("auto", "cuda")
    if needs_gpus and not takes_any_gpu:
        raise UserError(f"multi_gpu gives each job a GPU of its own. Remove --device {device}.")
    gpus = visible_gpus() if takes_any_gpu else []
    if needs_gpus and not gpus:
        raise UserError("No GPU is visible. Check CUDA_VISIBLE_DEVICES, or use --command_launcher local.")
    if needs_gpus:
        from asgdro_plugin.training.devices import require_cuda

        require_cuda()
    on_cores = min(usable_cores(), MAX_DEFAULT_CPU_WORKERS) if takes_any_gpu or device == "cpu" else 1
    count = min(workers or len(gpus) or on_cores, max(jobs, 1))
    threads = max(1, usable_cores() // count)
    no_gpu = "" if device == "cpu" else None
    return [Slot(threads, gpus[i % len(gpus)] if gpus else no_gpu, needs_gpus) for i in range(count)]
