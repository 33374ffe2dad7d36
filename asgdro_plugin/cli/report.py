"""``asgdro report``"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from asgdro_plugin.cli.parsing import parse
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """Select a model for each trial of the runs under a folder, and print their test results."""

    dir: Positional[Path]
    """The folder of a run, a sweep or the demo. DomainBed's runs count too."""
    format: Literal["table", "json"] = "table"


def main(program: str, arguments: Sequence[str]) -> None:
    print_report(parse(Options, program, arguments))


def print_report(options: Options) -> None:
    from asgdro_plugin.reporting.formats import FORMATS
    from asgdro_plugin.reporting.results import build_report

    report = build_report(options.dir.expanduser())
    for folder in report.unfinished:
        log.warning("%s is unfinished, and is left out.", folder.path)
    for note in report.notes:
        log.warning("%s", note)
    if not report.cells:
        raise UserError(
            f"No run under {options.dir} can be scored yet. That takes a finished run, "
            "with a single test environment if its data set has domains."
        )
    print(FORMATS[options.format](report), end="")
