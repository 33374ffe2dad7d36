"""What every function shares: keywords in place of flags, and messages that speak of those."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from asgdro_plugin import progress
from asgdro_plugin.config.declaring import flags_in, with_lists
from asgdro_plugin.errors import StandardError, UserError, each_warning_once, show_messages, unknown_name

Flags = TypeVar("Flags")


def as_flags(kind: type[Flags], keywords: Mapping[str, Any]) -> Flags:
    """A group of flags, from keywords. One value may stand for a list of one."""
    known = flags_in(kind)
    for name in keywords.keys() - known.keys():
        raise unknown_name("argument", name, known)
    values = {
        name: str(v) if name == "device" or isinstance(v, os.PathLike) else v for name, v in keywords.items()
    }
    try:
        return TypeAdapter(kind).validate_python(with_lists(kind, values))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{first['loc'][0]} is {first['input']!r}: {first['msg'].replace('Input', 'it')}."
        ) from None


@contextmanager
def as_a_function(quiet: bool = False) -> Iterator[None]:
    """Messages go to standard error, unless the package's logger has handlers of the user's."""
    log = logging.getLogger("asgdro_plugin")
    before = log.handlers, log.propagate, log.level
    users = [handler for handler in log.handlers if not isinstance(handler, StandardError)]
    if not users or users != log.handlers:
        show_messages(logging.WARNING if quiet or not progress.is_leading_process() else logging.INFO)
        log.handlers += users
    try:
        with each_warning_once(), progress.silenced() if quiet else nullcontext():
            yield
    except UserError as error:
        error.args = tuple(map(_in_python, error.args))
        raise
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


def _in_python(message: str) -> str:
    """Flags become keywords, except within a command that the message quotes."""
    parts = re.split(r"(`[^`]*`)", message)
    parts[::2] = (
        re.sub(r"(?<!\S)--(?=[a-z_]+\b)", "", re.sub(r"--hparams '(.*?)'", r"hparams=\1", p))
        for p in parts[::2]
    )
    return "".join(parts).replace('": true', '": True').replace('": false', '": False')
