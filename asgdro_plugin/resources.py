"""What a launcher, a scheduler or the user has allotted to this process: cores, threads and a GPU."""

import os

CORES, NEEDS_GPU = "ASGDRO_CORES", "ASGDRO_NEEDS_GPU"  # Our launchers set them for their jobs.
SLURMS_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_for_process() -> int:
    """This process's share of the cores, beside a sweep's other jobs or torchrun's other processes."""
    return _count(CORES) or max(1, usable_cores() // (_count("LOCAL_WORLD_SIZE") or 1))


def chosen_threads() -> int | None:
    """The number of threads that the user has set, if any. MKL's variable wins, as it does in PyTorch."""
    return _count("MKL_NUM_THREADS") or _count("OMP_NUM_THREADS")


def needs_gpu() -> bool:
    """Whether this process was given a GPU. Hiding those of a Slurm allocation asks for the CPU."""
    are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(os.environ.get(NEEDS_GPU)) or (any(map(os.environ.get, SLURMS_GPUS)) and not are_hidden)


def _count(variable: str) -> int | None:
    first = os.environ.get(variable, "").split(",")[0].strip()  # OpenMP takes one for each level of nesting.
    return int(first) if first.isdecimal() else None
