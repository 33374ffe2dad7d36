"""Sending the package's messages to a run's log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler

from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.folder import RunFolder


class _BestEffort(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk gets its one clear message when a checkpoint cannot be written."""


@contextmanager
def logging_to(folder: RunFolder) -> Iterator[None]:
    """Also notes the error that ends the block, if any."""
    package = logging.getLogger("asgdro_plugin")
    handler = _BestEffort(folder.log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = package.level
    package.setLevel(logging.INFO)
    package.addHandler(handler)
    try:
        yield
    except Exception as error:
        trace = None if isinstance(error, UserError) else (type(error), error, error.__traceback__)
        handler.handle(logging.makeLogRecord({"msg": f"Failed: {error}", "exc_info": trace}))
        raise
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
        with suppress(OSError):
            handler.close()


@contextmanager
def hearing_warnings() -> Iterator[list[logging.LogRecord]]:
    """The package's warnings during the block, for a process that nobody watches."""
    package, handler = logging.getLogger("asgdro_plugin"), BufferingHandler(capacity=sys.maxsize)
    handler.setLevel(logging.WARNING)
    package.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        package.removeHandler(handler)
