"""The import hook that extends a host's modules just after they are first imported.

It is installed in every Python process of the environment, so it imports only what the
interpreter has loaded already, and a fault in an extension is a warning, never an exception.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Host module -> "our module:function" that extends it.
EXTENSIONS = {
    "domainbed.algorithms": "asgdro_plugin.hosts.domainbed.algorithms:extend",
    "domainbed.datasets": "asgdro_plugin.hosts.domainbed.datasets:extend",
    "domainbed.hparams_registry": "asgdro_plugin.hosts.domainbed.hparams_registry:extend",
    "domainbed.lib.fast_data_loader": "asgdro_plugin.hosts.domainbed.loaders:extend",
    "domainbed.networks": "asgdro_plugin.hosts.domainbed.networks:extend",
}
_EXTENDED = "__asgdro_extended__"


def start() -> None:
    """Install the hook at interpreter start-up, unless ``ASGDRO_DISABLE`` is set."""
    if not is_disabled():
        register()


def register() -> None:
    """Add the plugin to its hosts, whether they are imported already or later. Safe to repeat."""
    if not is_active():
        sys.meta_path.insert(0, _Finder())
    for name in EXTENSIONS:
        if sys.modules.get(name) is not None:
            _extend(name, sys.modules[name])


def is_disabled() -> bool:
    return os.environ.get("ASGDRO_DISABLE", "").strip().lower() not in ("", "0", "false", "no")


def is_active() -> bool:
    return any(isinstance(finder, _Finder) for finder in sys.meta_path)


def _extend(name: str, module: "ModuleType") -> None:
    if vars(module).get(_EXTENDED):
        return
    setattr(module, _EXTENDED, True)
    try:
        from importlib import import_module

        home, function = EXTENSIONS[name].split(":")
        getattr(import_module(home), function)(module)
    except Exception as error:
        # Not `warnings.warn`: under `-W error` that would break the host's import.
        print(
            f"asgdro: warning: could not extend {name} ({type(error).__name__}: {error}). "
            "The rest of the plugin still works; `asgdro doctor` shows what is missing.",
            file=sys.stderr,
        )


class _Finder:
    """Lets the usual finders locate a host module, then wraps its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # Other hooks of this kind ask us in turn.

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in EXTENSIONS or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _ExtendingLoader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


class _ExtendingLoader:
    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        vars(module).pop(_EXTENDED, None)  # A reload redefines what we wrapped.
        self._loader.exec_module(module)
        _extend(self._spec.name, module)
