"""What the extensions share: leaving a fork's own names alone, and plain messages."""

import logging
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, TracebackType

from asgdro_plugin.errors import UserError, show_messages, warn_once

OURS = "_from_asgdro_plugin"
"""The attribute that marks a class as ours."""


def add_class(module: ModuleType, listing: str, name: str, new_class: type) -> None:
    """Define and list a class, unless the host has one of that name."""
    if hasattr(module, name):
        return
    new_class.__name__ = new_class.__qualname__ = name
    new_class.__module__ = module.__name__  # Where pickle will look for it.
    setattr(new_class, OURS, True)
    setattr(module, name, new_class)
    if isinstance(getattr(module, listing, None), list):
        getattr(module, listing).append(name)
    elif not hasattr(module, "__path__"):  # Forks that make it a package have no sweeps.
        warn_once(f"{module.__name__} has no list {listing}, so sweeps and tables may leave our names out.")


def belongs_to_host(module_name: str, class_name: str) -> bool:
    with suppress(ImportError):  # Its registry of hyperparameters may be used first.
        import_module(module_name)
    found = getattr(sys.modules.get(module_name), class_name, None)
    return found is not None and OURS not in vars(found)


def running_script() -> str | None:
    """The name of the host's script that this process is, such as ``train``."""
    main = sys.modules.get("__main__")
    if (spec := getattr(main, "__spec__", None)) and spec.name.startswith("domainbed."):
        return str(spec.name.rpartition(".")[2])
    return "train_all" if Path(getattr(main, "__file__", "")).name == "train_all.py" else None


@cache
def report_mistakes_plainly() -> None:
    """End the host's scripts on a ``UserError`` as our own command ends: one message, and status 2."""
    show_messages(logging.WARNING, unless_shown=True)
    if running_script() is None:
        return
    usual = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if not isinstance(error, UserError):
            usual(kind, error, traceback)
            return
        print(f"asgdro: error: {error}", file=sys.stderr)
        raise SystemExit(2)

    sys.excepthook = report
