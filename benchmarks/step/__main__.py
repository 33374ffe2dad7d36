"""Times every contender once a round, and compares them round by round, so that drift cancels."""

import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import median

import torch
import tyro

from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.training.devices import pick_device
from benchmarks.step.contenders import DOMAINBED_DIR, FAST_PATHS, OURS, THEIRS
from benchmarks.step.measuring import peak_megabytes, prepare, seconds_of
from benchmarks.step.workloads import WORKLOADS

SLOW_ON_A_CPU = ("compile", "bf16", "fp16")
ONLY_ON_SHORT_STEPS = ("4_groups", "4000_groups")  # Where their bookkeeping would show most
RATIOS = [
    ("plain_asgdro", "exact"),
    ("pytorch_optimizer", "exact"),
    ("exact", "plain_erm"),
    *((name, "erm") for name in ("exact", "per_group", "fraction", "momentum")),
    ("4000_groups", "4_groups"),
    *((name, "exact") for name in SLOW_ON_A_CPU),
    *((f"no_{path}", "exact") for path in (*FAST_PATHS, "allocator")),
    ("no_splits_batch_norm", "apart"),
]


@dataclass(frozen=True)
class Options:
    """The time and peak memory of a training step."""

    workloads: tuple[str, ...] = tuple(WORKLOADS)
    contenders: tuple[str, ...] = ()
    """Without it all of them, but not those that lack a fast path, nor on a CPU compile, bf16 and fp16."""
    rounds: int | None = None
    device: str = "auto"


def contenders_for(workload: str, device: torch.device) -> list[str]:
    left_out = {*(SLOW_ON_A_CPU if device.type == "cpu" else ())}
    left_out |= {*(ONLY_ON_SHORT_STEPS if WORKLOADS[workload].is_slow else ())}
    if not (DOMAINBED_DIR / "domainbed").is_dir():
        print(f"No DomainBed at {DOMAINBED_DIR}; set DOMAINBED_DIR to time its GroupDRO.", file=sys.stderr)
        left_out.add("domainbed_groupdro")
    return [name for name in THEIRS | OURS if name not in left_out and not name.startswith(("no_", "apart"))]


def run(title: str, names: list[str], rounds: int | None, device: torch.device) -> None:
    workload, context = WORKLOADS[title], multiprocessing.get_context("spawn")
    times: dict[str, list[float]] = {name: [] for name in names}
    # Two processes that take turns, since our allocator setting would speed up the others too.
    with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context) as ours:
        process = {name: ours if name in OURS else theirs for name in names}
        warm_ups = {name: process[name].submit(prepare, name, workload, device).result() for name in names}
        for number in range(rounds or workload.rounds * (1 if device.type == "cpu" else 10)):
            print(f"{title}: round {number + 1}", end="\r", file=sys.stderr, flush=True)
            for name in names[:: -1 if number % 2 else 1]:
                times[name].append(process[name].submit(seconds_of, name, workload, device).result())
        peaks = [each.submit(peak_megabytes).result() for each in (theirs, ours)]

    print(f"\n{title} on {device}, {len(times[names[0]])} rounds: median (least to most)")
    for name, (peak, _) in warm_ups.items():
        memory = f"{peak / 1e6:6.0f} MB" if device.type in ("cpu", "cuda") else ""
        print(f"  {name:32} {spread(times[name], 3):28} s {memory}")
    if sorted(names) == ["exact", "no_allocator"]:  # Then each has a process to itself.
        print(
            "  The process's peak: {:.0f} MB without the allocator setting, {:.0f} MB with it".format(*peaks)
        )
    for first, second in RATIOS:
        if {first, second} <= times.keys():
            ratios = [a / b for a, b in zip(times[first], times[second], strict=True)]
            print(f"  {f'{first} / {second}':32} {spread(ratios, 2)}")
    for name in ("plain_asgdro", "erm", "exact", "fraction", "momentum"):
        if seconds := Counter(warm_ups.get(name, (0, {}))[1]):
            shares = (
                f"{key.removeprefix('aten::')} {s / seconds.total():.0%}" for key, s in seconds.most_common(7)
            )
            print(f"  profile of {name}: {', '.join(shares)}", flush=True)


def spread(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main(options: Options) -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "9")  # The profiler would report each start and stop.
    device = pick_device(options.device)
    chosen = [match_name("contender", name, THEIRS | OURS) for name in options.contenders]
    for title in [match_name("workload", name, WORKLOADS) for name in options.workloads]:
        run(title, chosen or contenders_for(title, device), options.rounds, device)


if __name__ == "__main__":
    try:
        main(tyro.cli(Options))
    except UserError as error:
        sys.exit(str(error))
