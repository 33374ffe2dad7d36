"""The one model that a sweep's folder stands for: its winner on validation data."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.results import validation_picks
from asgdro_plugin.reports.rows import pooled
from asgdro_plugin.reports.runs import Run, load_runs
from asgdro_plugin.reports.selection import Pick
from asgdro_plugin.runs.sweep_folder import find_runs
from asgdro_plugin.runs.sweep_manifest import jobs_not_started

log = logging.getLogger(__name__)
TASKS_SHOWN = 12


def model_in(path: Path) -> Path:
    """The path itself, unless it is a folder of runs."""
    path = path.expanduser()
    folders = find_runs(path) if path.is_dir() else []
    if not folders or folders[0].path == path:
        return path
    runs, left_out = load_runs(path)
    ours = [run for run in pooled(runs).runs if run.records[-1].get("selection_keys") and not run.is_pruned]
    winners = [_winner(task) for task in grouped(ours, _task_of).values()]
    if not winners:
        raise UserError(f"{path} holds no finished run of `asgdro train`. Finish it, or give a run's folder.")
    if len(winners) > 1:
        lines = (f"  {_in_words(pick.run)}: {pick.run.folder.path}" for pick in winners[:TASKS_SHOWN])
        raise UserError(
            f"{path} holds {len(winners)} tasks, whose validation scores cannot be compared. "
            "Give the folder of one's winner:\n" + "\n".join(lines)
        )
    if waiting := len(left_out) + len(jobs_not_started(path)):
        log.warning("%d jobs of %s are unfinished, so its winner may yet change.", waiting, path)
    log.info("The winner on validation data is %s, in %s.", winners[0].run.title, winners[0].run.folder.path)
    return winners[0].run.folder.path


def _task_of(run: Run) -> tuple[object, ...]:
    return (
        run.dataset,
        run.key.test_envs,
        run.data.groups or run.config.groupby,
        *run.records[-1]["selection_keys"],
    )


def _winner(runs: Sequence[Run]) -> Pick:
    """The best trial of the row with the best mean, so that one lucky split does not choose the method."""
    rows = map(validation_picks, grouped(runs, lambda run: run.title).values())
    best = max(rows, key=lambda picks: fmean(pick.validation for pick in picks))
    return max(best, key=lambda pick: pick.validation)


def _in_words(run: Run) -> str:
    parts = [run.dataset]
    if run.key.test_envs:
        parts.append(f"without {' and '.join(run.environments[i] for i in run.key.test_envs)}")
    if run.config.groupby:
        parts.append(f"by {' and '.join(run.config.groupby)}")
    if not run.environments:
        parts.append(f"on {run.records[-1]['selection_keys'][0]}")
    return ", ".join(parts)
