"""Progress on standard error: bars in a terminal or a notebook, and an occasional line anywhere else."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from importlib import import_module
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

SECONDS_BETWEEN_FRAMES = 0.1
SECONDS_BETWEEN_LINES = 15.0

_displays: list[Progress] = []  # Nested tasks share the outermost one's display.
_is_silenced: ContextVar[bool] = ContextVar("is_silenced", default=False)
_relays: list[Callable[["Report"], None]] = []


class Report(NamedTuple):
    description: str
    done: int
    total: int


def relay_to(send: Callable[[Report], None]) -> None:
    """Tell another process, which has the display, how this one's outermost tasks are going."""
    _relays[:] = [send]


def is_leading_process() -> bool:
    """False for all but the first process under torchrun, so that output appears once."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


@contextmanager
def silenced() -> Iterator[None]:
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


@contextmanager
def task(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a task with its time left. Yields the function that advances it."""
    if _is_silenced.get():
        yield lambda count: None
        return
    started = last_shown = time.monotonic()
    done_at_start, relays = done, [] if _displays else _relays
    with _display() as display:
        bar = display.add_task(description, total=total, completed=done, left="")
        interval = SECONDS_BETWEEN_LINES if display.disable and not relays else SECONDS_BETWEEN_FRAMES

        def advance(count: int) -> None:
            nonlocal done, last_shown
            done += count
            now = time.monotonic()
            if now - last_shown < interval or done == done_at_start:
                return
            last_shown = now
            seconds = round((now - started) * (total - done) / (done - done_at_start))
            left = f"{timedelta(seconds=max(seconds, 0))} left"
            if relays:
                relays[0](Report(description, done, total))
            elif display.disable and is_leading_process():
                print(f"{description}: {done}/{total}, {left}", file=sys.stderr, flush=True)
            display.update(bar, completed=done, left=left, refresh=True)

        try:
            yield advance
        finally:
            display.remove_task(bar)


class _InNotebook(Progress):
    """One output that is redrawn in place. Rich's own way needs ipywidgets."""

    def start(self) -> None:
        self._output = (
            None
            if self.disable
            else import_module("IPython.display").display({"text/plain": ""}, raw=True, display_id=True)
        )

    def refresh(self) -> None:
        if self._output:
            self._output.update(self.make_tasks_table(self.tasks))

    def stop(self) -> None:
        if self._output:
            self._output.update({"text/plain": ""}, raw=True)


@contextmanager
def _display() -> Iterator[Progress]:
    if _displays:
        yield _displays[0]
        return
    console = Console(stderr=True)
    display = (_InNotebook if console.is_jupyter else Progress)(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[left]}"),
        console=console,
        auto_refresh=False,  # No thread, since data loaders fork.
        redirect_stdout=False,
        transient=True,
        disable=bool(_relays) or not ((console.is_terminal or console.is_jupyter) and is_leading_process()),
    )
    _displays.append(display)
    try:
        display.start()
        yield display
    finally:
        _displays.clear()
        if not display.disable:
            display.stop()
