"""Launching a sweep: the jobs that it asks for, less those that its folder has finished."""

import logging
from collections.abc import Callable
from pathlib import Path

from asgdro_plugin.sweeps import control
from asgdro_plugin.sweeps.expansion import Expansion
from asgdro_plugin.sweeps.job import SweepJob

log = logging.getLogger(__name__)


def pending_in(expansion: Expansion, tried: set[Path], verb: str) -> list[SweepJob]:
    """The jobs to run now, which it also announces. ``tried`` are those that this launch has run already."""
    states = control.states_of(job.folder for job in expansion.jobs)
    pending = [job for job in expansion.jobs if states[job.folder] in control.STARTABLE]
    pending = [job for job in pending if job.folder not in tried]
    if pending or not tried:
        log.info("%s. %s %s.", control.summary(states), verb, f"{len(pending):,}")
    if pinned := sorted(set().union(*(job.pinned for job in pending))):
        log.info("This sweep keeps the defaults that it began with for: %s.", ", ".join(pinned))
    if pairs := sum(len(job.key.test_envs) == 2 for job in pending):
        log.info("%d of them serve leave-one-out selection alone; --single_test_envs omits them.", pairs)
    return pending


def note_waiting(expansion: Expansion) -> None:
    if expansion.waiting:
        log.info(
            "%d fresh trials wait for their search. Launch again once it has a winner.", expansion.waiting
        )


def run_in_rounds(
    expansion: Expansion,
    start: Callable[[list[SweepJob]], None],
    expand_again: Callable[[], Expansion] | None,
) -> None:
    """Start what is pending, and then the winners of the searches that this has ended.

    Args:
        expansion: The sweep's jobs.
        start: Runs some jobs.
        expand_again: Makes the jobs anew, or is None where ``start`` does not wait for them.
    """
    tried = set[Path]()
    while pending := pending_in(expansion, tried, "Running"):
        control.check_data(pending, expansion.stored)
        expansion.store()
        start(pending)
        tried |= {job.folder for job in pending}
        if expand_again is None or not expansion.has_fresh_trials:
            break
        expansion = expand_again()
    expansion.store()
    note_waiting(expansion)
