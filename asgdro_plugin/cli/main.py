"""The entry point. A command is a function of its flags, and imports torch only once it runs."""

import io
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from inspect import signature
from pkgutil import resolve_name

from asgdro_plugin import __version__
from asgdro_plugin.errors import Interrupted, UserError, each_warning_once, show_messages, unknown_name
from asgdro_plugin.progress import is_leading_process

Commands = Mapping[str, tuple[str, str]]  # Name -> ("module:name" of a function or of more commands, summary)

COMMANDS: Commands = {
    "demo": ("asgdro_plugin.cli.demo:main", "Compare four methods on embedded data, in under a minute"),
    "inspect": ("asgdro_plugin.cli.inspect:main", "Show a data set's classes, splits and groups"),
    "train": ("asgdro_plugin.cli.train:main", "Train one model; running it again resumes"),
    "sweep": ("asgdro_plugin.cli.sweep:COMMANDS", "Run many jobs, here or on Slurm; launching again resumes"),
    "report": ("asgdro_plugin.cli.report:main", "Select models and print their results"),
    "algorithms": ("asgdro_plugin.cli.algorithms:main", "List the algorithms and their hyperparameters"),
    "evaluate": ("asgdro_plugin.cli.evaluate:main", "Score a run's model on labelled data, by group"),
    "predict": ("asgdro_plugin.cli.predict:main", "Predict with a run's model, as CSV"),
    "export": ("asgdro_plugin.cli.export:main", "Write a run's model as ONNX, for a server"),
    "hessian": ("asgdro_plugin.cli.hessian:main", "Measure how flat a run's loss is, by group"),
    "gradcam": ("asgdro_plugin.cli.gradcam:main", "Draw where runs look, on the same images"),
    "wilds": (
        "asgdro_plugin.cli.wilds:COMMANDS",
        "Leaderboard files, and WILDS' own trainer with ASGDRO added",
    ),
    "cache": ("asgdro_plugin.cli.cache:main", "Show the feature cache's size, or clear it"),
    "doctor": ("asgdro_plugin.cli.doctor:main", "Check the installation, and whether each host sees it"),
}
USER_ERROR, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(f"asgdro {__version__}")
        return 0
    show_messages(logging.INFO if is_leading_process() else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with each_warning_once():
            return dispatch("asgdro", COMMANDS, arguments)
    except UserError as error:
        print(f"asgdro: error: {error}", file=sys.stderr)
        return USER_ERROR
    except ModuleNotFoundError as error:  # `make demo` installs only some of the libraries.
        if not error.name or "." in error.name:
            raise
        remedy = "Run `make install` in the clone, or install it with pip."
        print(f"asgdro: error: This needs {error.name}, which is not installed. {remedy}", file=sys.stderr)
        return USER_ERROR
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        remedy = "Check the path and its permissions."
        print(f"asgdro: error: {error.filename}: {error.strerror}. {remedy}", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as interrupt:
        print("asgdro: interrupted. Run the same command again to go on.", file=sys.stderr)
        return interrupt.status if isinstance(interrupt, Interrupted) else INTERRUPTED


def dispatch(program: str, commands: Commands, arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        width = max(map(len, commands))
        listing = "\n".join(f"  {name:{width}}  {summary}" for name, (_, summary) in commands.items())
        print(f"usage: {program} COMMAND [OPTIONS]\n\n{listing}\n\nEach command's --help has examples.")
        return 0
    name, *rest = arguments
    if name not in commands:
        raise unknown_name("command", name, commands)
    command, program = resolve_name(commands[name][0]), f"{program} {name}"
    if isinstance(command, Mapping):
        return dispatch(program, command, rest)
    from asgdro_plugin.cli.parser import Parser  # The list of commands shows faster without it.

    if len(signature(command).parameters) == 2:  # It reads its words itself.
        return int(command(program, rest) or 0)
    return int(command(Parser(program, command).options_from(rest)) or 0)
