"""A command's ``--help``, from the docstrings of its flags and its entry in ``guide``."""

import argparse
import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import MISSING, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from asgdro_plugin.cli.guide import GUIDES, VALUES

WIDTH = 100


def meanings_of(options: type) -> dict[str, str]:
    """Python keeps no attribute's docstring, so they are read from the source."""
    found = {}
    for kind in reversed(options.__mro__[:-1]):
        definition: Any = ast.parse(inspect.getsource(kind)).body[0]
        for first, second in pairwise(definition.body):
            if isinstance(first, ast.AnnAssign) and isinstance(second, ast.Expr):
                found[ast.unparse(first.target)] = " ".join(ast.literal_eval(second.value).split())
    return found


def help_of(program: str, options: type) -> str:
    guide, meanings, hints = GUIDES[program], meanings_of(options), get_type_hints(options)
    defaults = {field.name: field.default for field in fields(options)}
    parser = argparse.ArgumentParser(
        program,
        usage=f"{program} {guide.usage}",
        description="\n".join(
            [
                textwrap.fill(guide.summary or options.__doc__ or "", WIDTH),
                "",
                "Examples:",
                *(f"  {e}" for e in guide.examples),
            ]
        ),
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
            prog, max_help_position=30, width=WIDTH
        ),
        add_help=False,
    )
    for title, names in guide.groups.items():
        group = parser.add_argument_group(title)
        for name in names.split():
            field = name.lower()
            is_stated = (
                defaults[field] is not MISSING and defaults[field] is not None and hints[field] is not bool
            )
            text = (meanings[field] + f" Default: {defaults[field]}." * is_stated).replace("%", "%%")
            if name.isupper():
                group.add_argument(name, help=text)
            else:
                group.add_argument(f"--{name}", help=text, **_taking(name, hints[name]))
    return parser.format_help()


def _taking(name: str, hint: Any) -> dict[str, Any]:
    if hint is bool:
        return {"action": "store_true"}
    parts = list(_parts(hint))
    choices = "|".join(choice for part in parts if get_origin(part) is Literal for choice in get_args(part))
    by_type = {Path: "FOLDER", int: "N", float: "NUMBER"}
    value = VALUES.get(name) or choices or next((by_type[part] for part in parts if part in by_type), "NAME")
    return {"metavar": value + " ..." * any(get_origin(part) is tuple for part in parts)}


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in () if get_origin(hint) is Literal else get_args(hint):
        yield from _parts(argument)
