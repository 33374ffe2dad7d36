"""``asgdro report``"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from asgdro_plugin.reporting.formats import FORMATS
from asgdro_plugin.reporting.reading import report_of


@dataclass(frozen=True)
class Options:
    """Select a model for each trial of the runs under a folder, and print their test results."""

    dir: Positional[Path]
    """The folder of a run, a sweep or the demo. DomainBed's runs count too."""
    format: Literal["table", "json", "csv", "markdown", "latex", "html"] = "table"
    """How to print the results. html is one page that adds plots."""
    selection: Literal["training_domain", "leave_one_out", "oracle", "validation"] | None = None
    """Report only under this rule for selecting a model. Without it, under each that applies."""
    against: str | None = None
    """A variant or algorithm. Adds each row's paired difference from it, with 95% intervals."""
    details: bool = False
    """Add each cell's selected hyperparameters, step and checkpoint."""


def main(options: Options) -> None:
    report = report_of(options.dir, options.selection, options.against)
    text = FORMATS[options.format](report, options.details)
    # Character references survive any console's or shell's encoding.
    print(text.encode("ascii", "xmlcharrefreplace").decode() if options.format == "html" else text, end="")
