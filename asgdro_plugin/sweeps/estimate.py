"""What a sweep's jobs would cost on this machine, from a few timed steps of each kind of job."""

import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace
from importlib import import_module

from rich.filesize import decimal

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.grouping import grouped
from asgdro_plugin.runs.plan import Plan
from asgdro_plugin.sweeps.job import SweepJob
from asgdro_plugin.sweeps.local import modules_for
from asgdro_plugin.sweeps.slots import slots

log = logging.getLogger(__name__)
MOST_SECONDS = 120
OF_THE_NETWORK = ("backbone", "clip_backbone", "trainable_blocks", "image_size", "feature_precision")


def note_estimate(jobs: Sequence[SweepJob], waiting: int, workers: int | None) -> None:
    """``waiting`` counts the fresh trials that will follow these jobs."""
    kinds = sorted(grouped(jobs, _kind_of).values(), key=len, reverse=True)
    try:
        plans = [[_plan_of(job) for job in kind[:: -(-len(kind) // 10)]] for kind in kinds]
        for first, *_ in plans:
            first.dataset.check(first.config.flags.data_dir)
        log.info("Timing a few steps for an estimate. --command_launcher dummy only lists the jobs.")
        log.info("%s", _estimate(kinds, plans, waiting, workers))
    except (UserError, OSError, RuntimeError) as error:  # The last is how memory runs out.
        log.info("There is no estimate of time and disk space: %s", first_line(error))


def _kind_of(job: SweepJob) -> Hashable:
    return job.key.algorithm, job.key.variant, _network_of(job)


def _network_of(job: SweepJob) -> Hashable:
    return job.config.flags.dataset, *map(job.config.hparams.get, OF_THE_NETWORK)


def _plan_of(job: SweepJob) -> Plan:
    return Plan.of(replace(job.config, flags=replace(job.config.flags, download=False)))


def _estimate(kinds: list[list[SweepJob]], plans: list[list[Plan]], waiting: int, workers: int | None) -> str:
    from asgdro_plugin.sweeps.timing import timed_costs

    total, configs = sum(map(len, kinds)), [kind[0].config for kind in kinds]
    places = slots(workers, total, device=configs[0].flags.device)
    for module in modules_for(configs):  # A sweep imports them once, and not in each job.
        import_module(module)
    started, costs = time.monotonic(), []
    for kind, sample in zip(kinds, plans, strict=True):
        if time.monotonic() - started < MOST_SECONDS:
            costs.append((kind, timed_costs(sample, places[0].threads)))

    timed, factor = sum(len(kind) for kind, _ in costs), 1 + waiting / total
    caches = {_network_of(kind[0]): cost for kind, cost in reversed(costs)}.values()
    seconds = factor * sum(len(kind) * cost.seconds for kind, cost in costs)
    seconds += sum(cost.encoding_seconds for cost in caches)
    size = factor * sum(len(kind) * cost.bytes for kind, cost in costs)
    cached = sum(cost.cache_bytes for cost in caches)

    which = "They" if timed == total else f"The {timed:,} of them that there was time to try"
    text = f"{which} would take about {_in_words(seconds / len(places))} here, with {len(places)} worker(s)"
    text += ", counting the fresh trials" * bool(waiting)
    text += ", or less with pruning" * any(config.flags.prune for config in configs)
    text += f". Their folders would hold about {decimal(round(size))}"
    return text + (f", and the feature cache {decimal(round(cached))}." if cached else ".")


def _in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"
