"""The parser that reads a command's flags and writes its help, both from their declarations."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args, get_origin

from asgdro_plugin.config.declaring import Declared, FlagsOf, Section, flags_in, marked_in
from asgdro_plugin.errors import UserError, closest, unknown_name

HELP = ("-h", "--help")
LIKE_A_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
LAYOUT = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30, width=100)
VALUE_NAMES = {Path: "FOLDER", int: "N", float: "NUMBER"}


@dataclass(frozen=True)
class HelpShows:
    """Marks the argument of a command whose help lists only some of the flags that it takes."""

    names: tuple[str, ...]


class Parser(argparse.ArgumentParser):
    """For a command: a function whose one argument is a group of flags, and whose docstring is its help."""

    def __init__(self, program: str, command: Callable[..., object]) -> None:
        super().__init__(
            program,
            description=inspect.getdoc(command),
            formatter_class=LAYOUT,
            argument_default=argparse.SUPPRESS,  # The group fills in the defaults.
            add_help=False,
            allow_abbrev=False,
        )
        (argument,) = inspect.signature(command).parameters.values()
        self.group, shows = argument.annotation, None
        if get_origin(self.group) is Annotated:
            self.group, shows = get_args(self.group)
        self.nested = {name: flags_in(mark.group) for name, mark in marked_in(self.group, FlagsOf).items()}
        own = flags_in(self.group)
        self.flags = dict(own)
        for flags in self.nested.values():
            self.flags |= flags

        sections = {section: self.add_argument_group(section.value) for section in Section}
        usage = [program]
        for declared in sorted(self.flags.values(), key=_urgency):
            if declared.name not in own:  # It is nested, and a file may stand for it.
                declared = replace(declared, is_required=False, takes_none=True)
            is_shown = shows is None or declared.name in shows.names
            _add(sections[declared.flag.section], declared, is_shown=is_shown)
            if declared.is_required or (declared.flag.positional and is_shown):
                usage.append(_usage_of(declared))
        self.usage = " ".join([*usage, "[OPTIONS]"])

    def options_from(self, words: Sequence[str]) -> Any:
        """The command's argument. Asked for help, it prints that and exits."""
        if any(word in HELP for word in words):
            self.print_help()
            self.exit()
        namespace, extra = self.parse_known_args(self._respelt(words))
        if extra:
            raise UserError(
                f"{extra[0]!r} belongs to no flag. Remove it, or quote a value that has spaces. "
                f"The usage is `{self.usage}`."
            )
        given = {name: value for name, value in vars(namespace).items() if value is not None}
        for field, flags in self.nested.items():
            given[field] = {name: given.pop(name) for name in flags if name in given}
        return self.group(**given)

    def _respelt(self, words: Sequence[str]) -> list[str]:
        """The words, with each flag's name checked, and with underscores for its hyphens."""
        known = {f"--{name}": each for name, each in self.flags.items() if not each.flag.positional}
        respelt: list[str] = []
        for position, word in enumerate(words):
            if word == "--":  # What follows is no flag, however it looks.
                return [*respelt, *words[position:]]
            typed, equals, value = word.partition("=")
            if not LIKE_A_FLAG.fullmatch(typed):
                respelt.append(word)
                continue
            name = typed[:2] + typed[2:].replace("-", "_")
            if name not in known:
                guess = closest(name, known)
                hint = f" Did you mean {guess}?" if guess else ""
                raise UserError(f"Unknown flag {typed}.{hint} `{self.prog} --help` lists them all.")
            if value and known[name].takes_several and not value.startswith("-"):
                respelt += [name, value]  # After `=`, argparse would take no further values.
            else:
                respelt.append(name + equals + value)
        return respelt

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. `{self.prog} --help` shows what to give.")


class StoreOnce(argparse.Action):
    """Stores a flag's value, and refuses a flag that comes twice. ``const`` is its declaration, if any."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, words: Any, name: Any = None) -> None:
        if self.dest in namespace:
            remedy = "Put all its values after one." if self.nargs == "*" else "Keep one."
            raise UserError(f"{name} is given twice. {remedy}")
        setattr(namespace, self.dest, _value_of(self.const, words) if self.const else words)


def _value_of(declared: Declared, words: Any) -> Any:
    if declared.kind is bool:
        return True
    if declared.takes_none and words in ("None", ["None"]):  # As a Python script writes a value that it lacks
        return None
    if declared.takes_several:
        return tuple(_converted(declared, word) for word in words)
    return _converted(declared, words)


def _converted(declared: Declared, word: str) -> Any:
    if declared.choices and word not in declared.choices:
        raise unknown_name(f"--{declared.name}", word, declared.choices)
    try:
        return declared.kind(word)
    except ValueError:
        number = "a whole number" if declared.kind is int else "a number"
        raise UserError(f"--{declared.name} is {word!r}. Give {number}.") from None


def _urgency(declared: Declared) -> tuple[bool, bool]:
    """Sorts first the flags that a user cannot do without."""
    return not declared.flag.positional, not declared.is_required


def _add(section: Any, declared: Declared, *, is_shown: bool) -> None:
    text = _help_of(declared).replace("%", "%%") if is_shown else argparse.SUPPRESS
    common = {"action": StoreOnce, "const": declared, "help": text, "metavar": _value_name(declared)}
    if declared.flag.positional:
        count = "+" if declared.takes_several else None if declared.is_required else "?"
        section.add_argument(declared.name, nargs=count, **common)
    elif declared.kind is bool:
        section.add_argument(f"--{declared.name}", nargs=0, **common)
    else:
        count = "*" if declared.takes_several else None
        section.add_argument(f"--{declared.name}", nargs=count, required=declared.is_required, **common)


def _help_of(declared: Declared) -> str:
    if declared.kind is bool or declared.default in (None, {}):
        return declared.flag.meaning
    default = " ".join(map(str, declared.default)) if declared.takes_several else declared.default
    return f"{declared.flag.meaning} Default: {default}."


def _value_name(declared: Declared) -> str:
    if declared.flag.positional:
        return declared.name.upper()
    return declared.flag.value or "|".join(declared.choices) or VALUE_NAMES.get(declared.kind, "NAME")


def _usage_of(declared: Declared) -> str:
    value = _value_name(declared) + ("..." if declared.takes_several else "")
    if not declared.flag.positional:
        return f"--{declared.name} {value}"
    return value if declared.is_required else f"[{value}]"
