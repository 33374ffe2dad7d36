"""How a flag is declared, once, for the command line, its help, sweep files and Python's keywords.

A flag is a field of a dataclass or a pydantic model::

    steps: Annotated[int | None, Flag("The number of training steps.", Section.MAIN)] = None

A class is a group of flags, and a command takes a group by inheriting from it.
"""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin


class Section(Enum):
    """The titles of a command's help, in the order that it shows them."""

    MAIN = "Main options"
    SEARCH = "Searching for hyperparameters"
    SOLVER = "The solver"
    MODEL = "The model"
    OWN_DATA = "Reading your own table or folder"
    NAMED_DATA = "Named data sets"
    DOMAINS = "Data sets of domains, such as PACS"
    REPEATING = "Repeating a run"
    MACHINE = "The machine, and its folders"
    KEEPING = "What is kept"
    RARE = "Set by sweeps, or kept for DomainBed's scripts"


@dataclass(frozen=True)
class Flag:
    """What a field's name, type and default do not say.

    Args:
        meaning: Its text in the help.
        section: Where the help shows it.
        value: What the help calls its value, such as ``COLUMN``. Without it, a name that suits the type.
        positional: Its value is typed without its name.
    """

    meaning: str
    section: Section = Section.MAIN
    value: str | None = None
    positional: bool = False


@dataclass(frozen=True)
class FlagsOf:
    """Marks a dict that holds those of a group's flags that were typed, so that they can override a file."""

    group: type


@dataclass(frozen=True, kw_only=True)
class Declared:
    """A flag, with what its field says."""

    name: str
    flag: Flag
    default: Any
    is_required: bool
    kind: type
    """Of one value: bool, int, float, Path or str. A dict is typed as text."""
    choices: tuple[str, ...]
    takes_several: bool
    takes_none: bool


def flags_in(group: type) -> dict[str, Declared]:
    """A group's flags by name, with those that it inherits."""
    found, fields = {}, inspect.signature(group).parameters
    for name, flag in marked_in(group, Flag).items():
        field = fields[name]
        parts = list(_parts(field.annotation))
        is_required = field.default is field.empty
        found[name] = Declared(
            name=name,
            flag=flag,
            default=None if is_required else field.default,
            is_required=is_required,
            kind=next((kind for kind in (bool, int, float, Path) if kind in parts), str),
            choices=tuple(part for part in parts if isinstance(part, str)),
            takes_several=tuple in parts or list in parts,
            takes_none=type(None) in parts,
        )
    return found


def marked_in(group: type, mark: type) -> dict[str, Any]:
    """For each field that is annotated with an instance of ``mark``, that instance."""
    return {
        name: note
        for name, field in inspect.signature(group).parameters.items()
        for note in getattr(field.annotation, "__metadata__", ())
        if isinstance(note, mark)
    }


def _parts(hint: Any) -> Iterator[Any]:
    """What a type is made of: ``tuple``, ``int`` and ``NoneType`` for ``tuple[int, ...] | None``."""
    origin = get_origin(hint)
    yield origin or hint
    if origin is not dict:
        for argument in get_args(hint):
            yield from _parts(argument)


def with_lists(group: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with one that stands for a list of one put into a list."""
    several = {name for name, declared in flags_in(group).items() if declared.takes_several}
    return {
        name: [value] if name in several and isinstance(value, str | int) else value
        for name, value in values.items()
    }


def values_of(group: type, options: object) -> dict[str, Any]:
    """The values that ``options`` has for the flags of a group that it inherits."""
    return {name: getattr(options, name) for name in flags_in(group)}
