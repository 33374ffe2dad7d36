"""``asgdro demo``"""

import sys
from dataclasses import dataclass
from pathlib import Path

from asgdro_plugin.cli import report
from asgdro_plugin.launch.demo import run_demo


@dataclass(frozen=True)
class Options:
    """Train ERM, ASAM, GroupDRO and ASGDRO three times each on ColoredDigits, and compare them."""

    output_dir: Path = Path("runs/demo")
    """Where the twelve runs go. Finished ones are not repeated."""


def main(options: Options) -> None:
    output_dir = options.output_dir.expanduser()
    print(
        "ColoredDigits: colour gives the class away in 95% of training images, and says nothing at test.\n"
        f"Training four methods, three times each, in {output_dir}.",
        file=sys.stderr,
    )
    run_demo(output_dir)
    report.main(report.Options(output_dir))
