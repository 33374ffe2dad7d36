"""Turning a request to stop into a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from asgdro_plugin.errors import STOP_SIGNALS


@dataclass
class StopRequest:
    signal_number: int = 0
    """0 until a signal has come."""


def _is_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Note a signal for the loop to act on between steps. A second Ctrl-C stops at once."""
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if number == request.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal_number = request.signal_number or number

    handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in handled if not _is_nohup(number)}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
