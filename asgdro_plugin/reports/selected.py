"""The models that a list of runs and sweeps stands for, under the names that tell them apart."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.errors import UserError
from asgdro_plugin.reports.results import AVERAGE, build_report
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.sweep_folder import find_runs

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    given: Path
    models: list[Path]
    """One checkpoint, or one for each trial of an algorithm in a sweep."""
    title: str | None = None
    """Its row in the sweep's report."""


def entries_of(paths: Sequence[Path], checkpoint: str) -> list[Entry]:
    if not paths:
        raise UserError("No run was given. Name the folder of a run or a sweep, before any flags.")
    entries = []
    for path in (path.expanduser() for path in paths):
        if not path.exists():
            raise UserError(f"There is no run at {path}. Check the path.")
        runs = find_runs(path) if path.is_dir() else []
        is_sweep = bool(runs) and runs[0].path != path
        entries += _selected_in(path, checkpoint) if is_sweep else [Entry(path, [path])]
    entries = [each._replace(models=[_file(model, checkpoint) for model in each.models]) for each in entries]
    files = Counter(file.resolve() for entry in entries for file in entry.models)
    if repeated := [file for file, count in files.items() if count > 1]:
        raise UserError(f"{repeated[0]} is given twice. Name each model once.")
    return entries


def _file(run: Path, checkpoint: str) -> Path:
    if run.is_file() and run.suffix in (".json", ".jsonl", ".log", ".txt"):
        raise UserError(f"{run} is not a model. Give the run's folder.")
    return RunFolder(run).host_model or RunFolder(run).model_file(checkpoint)


def _selected_in(sweep: Path, checkpoint: str) -> list[Entry]:
    report = build_report(sweep)
    rules = ("validation", "training_domain")
    cells = [cell for cell in report.cells if cell.selection in rules and cell.test_env != AVERAGE]
    if len({(cell.dataset, cell.test_env) for cell in cells}) != 1:
        cause = "several data sets or test domains" if cells else "no finished run that can be scored"
        raise UserError(f"{sweep} holds {cause}. Give single runs; `asgdro report --details` names them.")
    for warning in report.warnings:
        log.warning("%s", warning)
    picks = {cell.title: cell.picks for cell in reversed(cells)}
    return [
        Entry(
            sweep,
            [(checkpoint == "selected" and pick.checkpoint) or pick.run.folder.path for pick in of_row],
            title,
        )
        for title, of_row in reversed(picks.items())
    ]


def titles_of(entries: Sequence[Entry], algorithms: Sequence[str]) -> list[str]:
    """The algorithm, with as much of the path as it takes to be unique."""
    algorithms = [entry.title or algorithm for entry, algorithm in zip(entries, algorithms, strict=True)]
    titles = list(algorithms)
    for depth in range(1, max(len(entry.given.absolute().parts) for entry in entries) + 1):
        counts = Counter(titles)
        for i, entry in enumerate(entries):
            if counts[titles[i]] > 1:
                titles[i] = f"{algorithms[i]} ({Path(*entry.given.absolute().parts[-depth:])})"
    return titles
