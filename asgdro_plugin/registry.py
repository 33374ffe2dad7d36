"""Registries of algorithms and data sets, and loading the plugins that add to them.

Only ``ASGDRO_PLUGINS`` and installed entry points ever name code to import. Looking up a built-in name loads
no plugin, so it is quick and a broken one cannot stop it.
"""

import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from importlib import import_module, metadata, util
from inspect import isfunction
from pathlib import Path
from traceback import extract_tb
from typing import Any, Generic, TypeVar

from asgdro_plugin.errors import UserError, first_line, unknown_name, warn_once
from asgdro_plugin.seeding import seed_hash

Entry = TypeVar("Entry")
VARIABLE, ENTRY_POINTS = "ASGDRO_PLUGINS", "asgdro_plugin.plugins"
NAME = re.compile(r"[\w-]+")

_registries: list["Registry[Any]"] = []
_failures: dict[str, str] = {}
"""Each plugin that was tried, with why it is broken, if it is."""


class Registry(Generic[Entry]):
    def __init__(self, kind: str, home: str) -> None:
        """Importing the module ``home`` registers the built-in entries."""
        self._kind, self._home = kind, home
        self._entries: dict[str, Entry] = {}
        self._origins: dict[str, object] = {}
        _registries.append(self)

    def add(self, name: str, entry: Entry, module: str) -> None:
        """Only the module that took a name may register it again, as when a notebook's cell is rerun."""
        import_module(self._home)
        origin = None
        if not module.startswith(f"{__package__}."):
            origin = Path(getattr(sys.modules.get(module), "__file__", None) or module).resolve()
        if not NAME.fullmatch(name):
            raise UserError(f"{name!r} cannot name a new {self._kind}. Use letters, digits, - and _.")
        if (taken := self._spelling(name)) and (taken, self._origins[taken]) != (name, origin):
            owner = self._origins[taken] or "asgdro_plugin"
            raise UserError(f"The {self._kind} {taken!r} belongs to {owner}. Give yours another name.")
        self._entries[name], self._origins[name] = entry, origin

    def _spelling(self, name: str) -> str | None:
        return next((known for known in self._entries if known.lower() == name.strip().lower()), None)

    def built_in(self) -> dict[str, Entry]:
        import_module(self._home)
        return {name: entry for name, entry in self._entries.items() if self._origins[name] is None}

    def every(self) -> dict[str, Entry]:
        import_module(self._home)
        load_plugins()
        return dict(self._entries)

    def get(self, name: str) -> Entry | None:
        """Whatever its letter case."""
        import_module(self._home)
        if not self._spelling(name) and NAME.fullmatch(name):
            load_plugins()
        return self._entries.get(self._spelling(name) or "")

    def find(self, name: str, needed_by: Path | None = None) -> Entry:
        if (entry := self.get(name)) is not None:
            return entry
        cause = f"{needed_by or 'The command'} needs the {self._kind} {name!r}, which is not registered."
        if not (needed_by or load_plugins()):
            cause = str(unknown_name(self._kind, name, self._entries))
        raise UserError(f"{cause} {plugin_remedy()}")


def warn_of_broken_plugins() -> None:
    """For commands that train: one of them may have tried to take the algorithm's name."""
    for failure in load_plugins():
        warn_once(failure)


def plugin_remedy() -> str:
    return " ".join(load_plugins()) or f"If it is a plugin's, name that plugin in {VARIABLE}."


def named_plugins() -> list[str]:
    """With files as absolute paths, which hold in any process."""
    names = (name.strip() for name in os.environ.get(VARIABLE, "").split(os.pathsep) if name.strip())
    is_file = re.compile(r"\.py$|[/\\]").search
    return [str(Path(name).expanduser().absolute()) if is_file(name) else name for name in names]


def load_plugins() -> list[str]:
    """Import each plugin once. Returns a message for each that is broken."""
    loaders = {name: partial(_import, name) for name in named_plugins()} | _installed_plugins()
    for name, load in loaders.items():
        if name not in _failures:
            _failures[name] = ""  # It may look a name up while it loads.
            _failures[name] = _failure_of(name, load)
    return [_failures[name] for name in loaders if _failures[name]]


@cache
def _installed_plugins() -> dict[str, Callable[[], object]]:
    return {point.value: point.load for point in metadata.entry_points(group=ENTRY_POINTS)}


def _failure_of(name: str, load: Callable[[], object]) -> str:
    before = {registry: set(registry._entries) for registry in _registries}
    try:
        with redirect_stdout(sys.stderr):  # Standard output is for results.
            if isfunction(loaded := load()):
                loaded()
    except (Exception, SystemExit) as error:
        for registry in _registries:  # Half a plugin must not train.
            for added in registry._entries.keys() - before.get(registry, set()) - registry.built_in().keys():
                del registry._entries[added]
        lines = [f", line {at.lineno}" for at in extract_tb(error.__traceback__) if at.filename == name]
        cause = f"{type(error).__name__}: {first_line(error)}{''.join(lines[-1:])}"
        return f"The plugin {name} cannot be loaded ({cause}). Mend it, or remove it."
    return ""


def _import(name: str) -> None:
    if not Path(name).is_absolute():
        import_module(name)
    elif (spec := util.spec_from_file_location(f"plugin_{seed_hash(name)}", name)) and spec.loader:
        module = sys.modules[spec.name] = util.module_from_spec(spec)  # Where pickle will look for it.
        spec.loader.exec_module(module)
    else:
        raise ValueError("it is not a .py file")
