"""Every algorithm, under the name that it has in every runner."""

from collections.abc import Mapping
from difflib import get_close_matches
from inspect import get_annotations, isabstract
from typing import TypeVar

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.config.distributions import Choice
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.registry import Registry

ALGORITHMS = Registry[type[Algorithm]]("algorithm", "asgdro_plugin.algorithms.built_in")
Registered = TypeVar("Registered", bound=type[Algorithm])


def for_hosts(algorithms: Mapping[str, type[Algorithm]]) -> dict[str, type[Algorithm]]:
    return {name: algorithm for name, algorithm in algorithms.items() if algorithm.is_for_hosts}


def hosted(name: str) -> type[Algorithm] | None:
    found = ALGORITHMS.get(name)
    return found if found and found.is_for_hosts else None


def register_algorithm(algorithm: Registered) -> Registered:
    """A class decorator. It makes an algorithm known by its class's name."""
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)) or isabstract(algorithm):
        raise UserError(f"{algorithm!r} is no algorithm. Derive it from one, like asgdro_plugin.plugins.ERM.")
    inherited = {name for base in algorithm.__bases__ for name in getattr(base, "model_fields", ())}
    kind: type[Algorithm] = algorithm
    for name, field in kind.model_fields.items():
        if name in inherited and name in get_annotations(kind):
            raise UserError(f"{kind.__name__} inherits {name}. Set it with `defaults = fixed({name}=...)`.")
        if field.is_required() or isinstance(field.default, Choice):
            raise UserError(f'{kind.__name__} must declare {name} as `= hparam(DEFAULT, "Its meaning")`.')
    for name, choice in kind.defaults.items():
        if not (name in kind.names() and isinstance(choice, Choice)):
            raise UserError(f"Correct {name} in {kind.__name__}.defaults, which takes fixed(NAME=VALUE).")
    hooks = {name for base in kind.__bases__ for name in dir(base) if not name.startswith("_")}
    for name in vars(kind).keys() - hooks:
        for hook in get_close_matches(name, hooks - vars(kind).keys(), 1, 0.8):
            warn_once(f"{kind.__name__}.{name} is no hook, so nothing of ours calls it. Did you mean {hook}?")
    ALGORITHMS.add(algorithm.__name__, algorithm, algorithm.__module__)
    return algorithm
