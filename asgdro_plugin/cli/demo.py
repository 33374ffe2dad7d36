"""``asgdro demo``"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from asgdro_plugin.cli import report
from asgdro_plugin.cli.parsing import parse


@dataclass(frozen=True)
class Options:
    """Train ERM, ASAM, GroupDRO and ASGDRO three times each on ColoredDigits, and compare them."""

    output_dir: Path = Path("runs/demo")
    """Where the twelve runs go. Finished ones are not repeated."""


def main(program: str, arguments: Sequence[str]) -> None:
    output_dir = parse(Options, program, arguments).output_dir.expanduser()
    print(
        "ColoredDigits: colour gives the class away in 95% of training images, and says nothing at test.\n"
        f"Training four methods, three times each, in {output_dir}.",
        file=sys.stderr,
    )

    from asgdro_plugin.launch.demo import run_demo

    run_demo(output_dir)
    report.print_report(report.Options(output_dir))
