"""``asgdro export``"""

import logging
from dataclasses import dataclass
from pathlib import Path

from asgdro_plugin.cli.models import RunFlags

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options(RunFlags):
    """Write a run's whole model as ONNX, with its class names and preprocessing beside it."""

    output: Path
    """A new file that ends in .onnx. The description goes to a .json file of the same name."""


def main(options: Options) -> None:
    from asgdro_plugin.serving.export import check_can_export, export
    from asgdro_plugin.training.trained_model import load_run

    check_can_export(output := options.output.expanduser())
    files, difference = export(load_run(options.run, options.checkpoint), output)
    log.info(
        "In ONNX Runtime, on made-up inputs, its logits differ from the run's by %.1g at most.", difference
    )
    print(*files, sep="\n")
