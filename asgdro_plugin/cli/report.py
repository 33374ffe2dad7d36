"""``asgdro report``"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from asgdro_plugin.errors import UserError
from asgdro_plugin.reporting.formats import FORMATS
from asgdro_plugin.reporting.results import build_report

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """Select a model for each trial of the runs under a folder, and print their test results."""

    dir: Positional[Path]
    """The folder of a run, a sweep or the demo. DomainBed's runs count too."""
    format: Literal["table", "json", "csv", "markdown", "latex", "html"] = "table"
    selection: Literal["training_domain", "leave_one_out", "oracle", "validation"] | None = None
    """Only this selection rule."""
    against: str | None = None
    """A variant or algorithm. Adds each row's paired difference from it, with 95% intervals."""
    details: bool = False
    """Add each cell's selected hyperparameters, step and checkpoint."""


def main(options: Options) -> None:
    report = build_report(
        options.dir.expanduser(), options.selection, is_compared=options.against is not None
    )
    if options.against is not None and report.cells:
        from asgdro_plugin.reporting.comparison import compare  # It loads SciPy and torch.

        compare(report, options.against)
    for warning in report.warnings:
        log.warning("%s", warning)
    if not report.cells:
        lacking = report.lacking if options.selection else []
        rule = f" under {options.selection} selection" if options.selection else ""
        remedy = "That takes a finished run with labelled test data: of domains, a single test environment."
        if options.selection and report.runs and not lacking:
            remedy = "validation is the rule for fixed splits, the others for domains. Remove --selection."
        raise UserError(f"No run under {options.dir} can be scored{rule} yet. {' '.join(lacking) or remedy}")
    text = FORMATS[options.format](report, options.details)
    # Character references survive any console's or shell's encoding.
    print(text.encode("ascii", "xmlcharrefreplace").decode() if options.format == "html" else text, end="")
