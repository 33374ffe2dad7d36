"""``asgdro algorithms``"""

import json
import textwrap
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.registry import warn_of_broken_plugins
from asgdro_plugin.reports.formats import drawn
from asgdro_plugin.reports.tables import Table

CAVEAT = "A data set may have other defaults."


@dataclass(frozen=True)
class Options:
    name: Annotated[
        str | None,
        Flag("One algorithm, to see all of its hyperparameters and what they mean.", positional=True),
    ] = None
    format: Annotated[
        Literal["table", "json"], Flag("How to print them. JSON always has every hyperparameter.")
    ] = "table"


def main(options: Options) -> None:
    """List the algorithms, also those of plugins, with their hyperparameters.

    Examples:
        asgdro algorithms
        asgdro algorithms ASGDRO
    """
    warn_of_broken_plugins()
    chosen = [ALGORITHMS.find(options.name)] if options.name else list(ALGORITHMS.every().values())
    if options.format == "json":
        listed = [
            {"name": a.__name__, "summary": _summary(a), "hyperparameters": _hparams(a)} for a in chosen
        ]
        print(json.dumps(listed, indent=2, default=str))
    elif options.name:
        rows = [
            [n, json.dumps(h["default"], default=str), h["meaning"]] for n, h in _hparams(chosen[0]).items()
        ]
        title = f"{chosen[0].__name__}: {_summary(chosen[0])}\nSet these with --hparams. {CAVEAT}"
        print(drawn([Table(title, ["Hyperparameter", "Default", "Meaning"], rows, is_numeric=False)]), end="")
    else:
        for algorithm in chosen:
            own = [(name, h["default"]) for name, h in _hparams(algorithm).items() if h["is_its_own"]]
            values = ", ".join(f"{name}={json.dumps(value, default=str)}" for name, value in own)
            print(
                f"{algorithm.__name__}: {_summary(algorithm)}",
                *filter(None, [_indented(values)]),
                "",
                sep="\n",
            )
        print(f"Each has shared ones too, such as lr: see `asgdro algorithms NAME`. {CAVEAT}")


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")


def _summary(algorithm: type[Algorithm]) -> str:
    return " ".join((algorithm.__doc__ or "A plugin's algorithm.").strip().split("\n\n")[0].split())


def _hparams(algorithm: type[Algorithm]) -> dict[str, dict[str, Any]]:
    """First those that ERM lacks."""
    space, shared = algorithm.space(), ALGORITHMS.find("ERM").names()
    return {
        name: {
            "default": space[name].default if name in space else field.default,
            "meaning": field.description or "",
            "is_its_own": name not in shared,
        }
        for name, field in sorted(algorithm.model_fields.items(), key=lambda item: item[0] in shared)
    }
