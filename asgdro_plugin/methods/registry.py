"""Every algorithm, under the name that it has in every runner."""

from inspect import get_annotations, isabstract
from typing import TypeVar

from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Choice
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.registry import Registry

ALGORITHMS = Registry[type[Algorithm]]("algorithm", "asgdro_plugin.methods.algorithms")
Registered = TypeVar("Registered", bound=type[Algorithm])


def register_algorithm(algorithm: Registered) -> Registered:
    """A class decorator. It makes an algorithm known by its class's name."""
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)) or isabstract(algorithm):
        raise UserError(
            f"{algorithm!r} is no algorithm. Derive it from one, such as asgdro_plugin.plugins.ERM."
        )
    inherited = {name for base in algorithm.__bases__ for name in getattr(base, "model_fields", ())}
    kind: type[Algorithm] = algorithm
    fields, defaults = kind.model_fields, kind.defaults
    for names, remedy in [
        (inherited & get_annotations(algorithm).keys(), "It is inherited, so set its default in `defaults`"),
        (
            [n for n in fields if fields[n].is_required() or isinstance(fields[n].default, Choice)],
            "Use hparam",
        ),
        ([n for n in defaults if n not in fields], "`defaults` takes the names of its hyperparameters only"),
        (
            [n for n in defaults if not isinstance(defaults[n], Choice)],
            "Write `defaults = fixed(name=value)`",
        ),
    ]:
        if names:
            raise UserError(f"{algorithm.__name__} declares {min(names)} wrongly. {remedy}.")
    ALGORITHMS.add(algorithm.__name__, algorithm, algorithm.__module__)
    return algorithm
