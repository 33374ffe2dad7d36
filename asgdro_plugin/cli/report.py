"""``asgdro report``"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.reports.formats import FORMATS, in_ascii
from asgdro_plugin.reports.reading import report_of


@dataclass(frozen=True)
class Options:
    dir: Annotated[
        Path, Flag("The folder of a run, a sweep or the demo. DomainBed's runs count too.", positional=True)
    ]
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex", "html"],
        Flag("How to print the results. html is one page that adds plots."),
    ] = "table"
    selection: Annotated[
        Literal["training_domain", "leave_one_out", "oracle", "validation"] | None,
        Flag("Report only under this rule for selecting a model. Without it, under each that applies."),
    ] = None
    against: Annotated[
        str | None,
        Flag("A variant or algorithm. Adds each row's paired difference from it, with 95% intervals."),
    ] = None
    details: Annotated[bool, Flag("Add each cell's selected hyperparameters, step and checkpoint.")] = False


def main(options: Options) -> None:
    """Select a model for each trial of the runs under a folder, and print their test results.

    Examples:
        asgdro report runs/a --against ERM
        asgdro report runs/a --format html > report.html
    """
    report = report_of(options.dir, options.selection, options.against)
    text = FORMATS[options.format](report, options.details)
    print(in_ascii(text) if options.format == "html" else text, end="")
