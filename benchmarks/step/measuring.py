"""The work of one process: building contenders, and measuring their steps."""

import resource
import sys
import time
from collections import Counter
from itertools import accumulate

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.step.contenders import OURS, THEIRS, Step
from benchmarks.step.workloads import Workload

_steps: dict[str, Step] = {}


def prepare(name: str, workload: Workload, device: torch.device) -> tuple[int, dict[str, float]]:
    """Build and warm up. Returns the peak bytes of its tensors, and the seconds of a step by operator."""
    before = _allocated(device)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as building:
        step = _steps[name] = (THEIRS | OURS)[name](workload, device)
        for size in [1] if workload.is_slow else [workload.per_group] * 2:
            step(workload.minibatches(size, device))  # The optimiser's state appears here.
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as stepping:
        step(workload.minibatches(workload.per_group, device))
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) - before, {}
    seconds: Counter[str] = Counter()
    for operator in stepping.key_averages():
        seconds[operator.key] = operator.self_cpu_time_total / 1e6
    return sum(_allocations(building)) + max(accumulate(_allocations(stepping))), dict(seconds)


def seconds_of(name: str, workload: Workload, device: torch.device) -> float:
    minibatches = workload.minibatches(workload.per_group, device)
    _wait_for(device)
    started = time.perf_counter()
    _steps[name](minibatches)
    _wait_for(device)
    return time.perf_counter() - started


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def _allocations(recorded: profile) -> list[int]:
    events = [event for event in recorded.profiler.kineto_results.events() if event.name() == "[memory]"]
    return [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]


def _allocated(device: torch.device) -> int:
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else 0


def _wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        getattr(torch, device.type).synchronize()
