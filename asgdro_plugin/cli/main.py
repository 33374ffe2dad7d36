"""The entry point. A command is a function of its flags, and imports torch only once it runs."""

import io
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import get_type_hints

import tyro

from asgdro_plugin import __version__
from asgdro_plugin.errors import Interrupted, UserError, show_messages, unknown_name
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
        return dispatch("asgdro", COMMANDS, arguments)
    except UserError as error:
        print(f"asgdro: error: {error}", file=sys.stderr)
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
    options, *_ = get_type_hints(command).values()
    if options is str:  # It parses its flags itself.
        return int(command(program, rest) or 0)
    if {"-h", "--help"} & set(rest):
        from asgdro_plugin.cli.help import help_of  # Other calls start faster without it.

        print(help_of(program, options), end="")
        return 0
    config = (tyro.conf.FlagCreatePairsOff,)  # Flags are spelt as DomainBed spells them.
    return int(command(tyro.cli(options, prog=program, args=rest, use_underscores=True, config=config)) or 0)
