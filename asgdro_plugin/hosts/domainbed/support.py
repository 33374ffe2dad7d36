"""What the extensions share: leaving a fork's own names alone, and plain messages."""

import ast
import inspect
import logging
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType, TracebackType
from typing import Any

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
    else:
        warn_once(f"{module.__name__} has no list {listing}, so sweeps and tables may leave our names out.")


def belongs_to_host(module_name: str, class_name: str) -> bool:
    with suppress(ImportError):  # Its registry of hyperparameters may be used first.
        import_module(module_name)
    found = getattr(sys.modules.get(module_name), class_name, None)
    return found is not None and OURS not in vars(found)


@cache
def source_names(module: ModuleType) -> frozenset[str]:
    """The hyperparameters that a module of the host defines or reads. A trial run could download."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Importing it has shown them.
            nodes = list(ast.walk(ast.parse(inspect.getsource(module))))
    except (OSError, TypeError):
        return frozenset()
    keys = [(node.value, node.slice) for node in nodes if isinstance(node, ast.Subscript)]
    keys += [(node.func, node.args[0]) for node in nodes if isinstance(node, ast.Call) and node.args]
    texts = [(ast.unparse(target), key.value) for target, key in keys if isinstance(key, ast.Constant)]
    return frozenset(str(key) for of, key in texts if of.endswith(("hparams", "hparams.get", "_hparam")))


def left_to_us(module: ModuleType, hparams: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Those of the named hyperparameters that are set, and that a fork's module does not read itself."""
    return {n: hparams[n] for n in set(names) - source_names(module) if hparams.get(n) is not None}


def running_script() -> str | None:
    """The name of the host's script that this process is, such as ``train``."""
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    return main.name.rpartition(".")[2] if main and main.name.startswith("domainbed.") else None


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
