"""``asgdro export``"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from asgdro_plugin.cli.models import RunFlags
from asgdro_plugin.config.declaring import Flag

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options(RunFlags):
    output: Annotated[
        Path,
        Flag(
            "A new file that ends in .onnx. The description goes to a .json file of the same name.",
            value="FILE",
        ),
    ]


def main(options: Options) -> None:
    """Write a run's whole model as ONNX, with its class names and preprocessing beside it.

    Examples:
        asgdro export runs/photos --output model.onnx
    """
    from asgdro_plugin.api.serving import load_run
    from asgdro_plugin.serving.export import check_can_export, export

    check_can_export(output := options.output.expanduser())
    files, difference = export(load_run(options.run, options.checkpoint), output)
    log.info(
        "In ONNX Runtime, on made-up inputs, its outputs differ from the run's by %.1g at most.", difference
    )
    print(*files, sep="\n")
