"""``asgdro demo``"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from asgdro_plugin.cli import report
from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.sweeps.demo import run_demo


@dataclass(frozen=True)
class Options:
    output_dir: Annotated[Path, Flag("Where the twelve runs go. Finished ones are not repeated.")] = Path(
        "runs/demo"
    )


def main(options: Options) -> None:
    """Train ERM, ASAM, GroupDRO and ASGDRO on ColoredDigits with the same three seeds, and compare them.

    Examples:
        asgdro demo
    """
    output_dir = options.output_dir.expanduser()
    print(
        "ColoredDigits: colour gives the class away in 95% of training images, and says nothing at test.\n"
        f"Training four methods, three times each on the same seeds, in {output_dir}.",
        file=sys.stderr,
    )
    run_demo(output_dir)
    report.main(report.Options(output_dir, against="ERM"))
