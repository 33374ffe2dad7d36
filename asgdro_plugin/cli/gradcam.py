"""``asgdro gradcam``"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from asgdro_plugin import progress
from asgdro_plugin.analysis.flags import FigureSettings, Places
from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.errors import UserError, check_least
from asgdro_plugin.files import require_new_output
from asgdro_plugin.reports.selected import entries_of, titles_of

log = logging.getLogger(__name__)
SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


@dataclass(frozen=True, kw_only=True)
class Options(Places, FigureSettings):
    runs: Annotated[
        tuple[Path, ...],
        Flag(
            "Runs or checkpoints, ours or DomainBed's. "
            "A sweep's folder stands for its first trial's selection.",
            positional=True,
        ),
    ]
    output: Annotated[Path, Flag("A new file: .png, .pdf, .svg or .jpg.", value="FILE")] = Path("gradcam.png")


def main(options: Options) -> None:
    """Draw where each run looks for the true class: a row per group and a column per run.

    Examples:
        asgdro gradcam runs/photos --output where.png
    """
    check_least(options, per_group=1, seed=0)
    output = options.output.expanduser()
    if output.suffix.lower() not in SUFFIXES:
        raise UserError(f"--output is {output}. Give a file that ends in one of {', '.join(SUFFIXES)}.")
    require_new_output(output)
    entries = entries_of(options.runs, options.checkpoint)

    from asgdro_plugin.analysis.figure import save_figure
    from asgdro_plugin.analysis.runs import open_run
    from asgdro_plugin.analysis.saliency import Pictures

    runs, columns = [], []
    with progress.task("Grad-CAM", 2 * len(entries)) as advance:
        for entry in entries:
            runs.append(open_run(entry.models[0], options))
            advance(1)
        pictures = Pictures(runs, options)
        for run in runs:
            columns.append(column := pictures.column(run))
            log.info("%s: %d × %d maps, from %s.", run.file, *column.maps.shape[1:], column.layer)
            advance(1)
    titles = titles_of(entries, [run.algorithm for run in runs])
    output.parent.mkdir(parents=True, exist_ok=True)
    save_figure(output, pictures, dict(zip(titles, columns, strict=True)))
    print(output)
