"""Replacing a file so that it is always either wholly old or wholly new."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from asgdro_plugin.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside ``path``, and rename into place once all of it is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save hides a failed write behind an error of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(
            f"Cannot write {path}: {cause.strerror}. What was saved before is intact. "
            "Free some space or correct the permissions, then run the same command again."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def csv_safe(value: object) -> object:
    """The value, behind an apostrophe if a spreadsheet would run it as a formula. A number like -1 stays."""
    is_risky = isinstance(value, str) and re.match(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])", value)
    return f"'{value}" if is_risky else value


def require_new_output(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists. Nothing was changed. Choose another --output.")
