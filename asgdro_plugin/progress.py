"""Progress on standard error: bars in a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

SECONDS_BETWEEN_FRAMES = 0.1
SECONDS_BETWEEN_LINES = 15.0

_displays: list[Progress] = []  # Nested tasks share the outermost one's display.


@contextmanager
def task(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a task with its time left. Yields the function that advances it."""
    started = last_shown = time.monotonic()
    done_at_start = done
    with _display() as display:
        bar = display.add_task(description, total=total, completed=done, left="")
        interval = SECONDS_BETWEEN_LINES if display.disable else SECONDS_BETWEEN_FRAMES

        def advance(count: int) -> None:
            nonlocal done, last_shown
            done += count
            now = time.monotonic()
            if now - last_shown < interval or done == done_at_start:
                return
            last_shown = now
            seconds = round((now - started) * (total - done) / (done - done_at_start))
            left = f"{timedelta(seconds=max(seconds, 0))} left"
            if display.disable:
                print(f"{description}: {done}/{total}, {left}", file=sys.stderr, flush=True)
            display.update(bar, completed=done, left=left, refresh=True)

        try:
            yield advance
        finally:
            display.remove_task(bar)


@contextmanager
def _display() -> Iterator[Progress]:
    if _displays:
        yield _displays[0]
        return
    console = Console(stderr=True)
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[left]}"),
        console=console,
        auto_refresh=False,  # No thread, since data loaders fork.
        redirect_stdout=False,
        transient=True,
        disable=not console.is_terminal,
    )
    _displays.append(display)
    try:
        display.start()
        yield display
    finally:
        _displays.clear()
        if not display.disable:
            display.stop()
