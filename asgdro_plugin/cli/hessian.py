"""``asgdro hessian``"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from asgdro_plugin.analysis.flags import HessianSettings, Places
from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.errors import check_least
from asgdro_plugin.reports.curvature import curvature_tables, unlike_runs
from asgdro_plugin.reports.formats import drawn, in_markdown
from asgdro_plugin.reports.selected import entries_of, titles_of

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options(Places, HessianSettings):
    runs: Annotated[
        tuple[Path, ...],
        Flag(
            "Runs or checkpoints, ours or DomainBed's. A sweep's folder stands for its selected runs.",
            positional=True,
        ),
    ]
    format: Annotated[Literal["table", "markdown", "json"], Flag("How to print the eigenvalues.")] = "table"


def main(options: Options) -> None:
    """Find the largest eigenvalues of the loss's Hessian, by group. Several runs also get one table.

    Examples:
        asgdro hessian runs/photos
        asgdro hessian runs/a --groups --samples 64
    """
    check_least(options, k=1, samples=1, batch_size=1, seed=0)
    entries = entries_of(options.runs, options.checkpoint)
    measured = [[row for model in entry.models for row in _rows(model, options)] for entry in entries]
    titles = titles_of(entries, [own[0]["algorithm"] for own in measured])
    rows = [{"title": title, **row} for title, own in zip(titles, measured, strict=True) for row in own]
    if warning := unlike_runs(rows):
        log.warning("%s", warning)
    if options.format == "json":
        print(json.dumps(rows, indent=2))
    else:
        print((drawn if options.format == "table" else in_markdown)(curvature_tables(rows)), end="")


def _rows(model: Path, options: Options) -> list[dict[str, Any]]:
    from asgdro_plugin.analysis.flatness import curvatures
    from asgdro_plugin.analysis.runs import open_run

    run = open_run(model, options)
    about: dict[str, Any] = {"checkpoint": str(run.file), "algorithm": run.algorithm, "dataset": run.dataset}
    about |= {"step": run.step, "split": options.split}
    return [{**about, **found._asdict()} for found in curvatures(run, options)]
