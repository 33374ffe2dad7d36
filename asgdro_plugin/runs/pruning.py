"""Stopping a search's unpromising draws, by Optuna's successive halving on validation scores.

Each run keeps its scores in a file of its own, and a judgement replays its rivals' into a study in memory. So
nothing is locked or shared for writing, on any file system, and a resumed run needs no other state.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.sweep_folder import exchange_curves
from asgdro_plugin.training.records import Record
from asgdro_plugin.training.selection import selected_record, validation_score

FIRST_RUNG, REDUCTION = 10, 3
"""Runs are judged after 10, 30 and 90 percent of their steps, and the best third goes on."""
ONLY_PRUNED = (
    "Every finished draw was pruned, so those that led have failed or are unfinished. Launch again to finish "
    "them, or search in a new folder without the settings that fail."
)
Curve = list[tuple[int, float]]


def should_prune(job: Job, records: Sequence[Record], start: int, steps: int) -> bool:
    """Shares count from ``start``, so that runs with other lengths or phases compare."""
    curve, best = list[tuple[int, float]](), -math.inf
    for record in (record for record in records if record["step"] >= start):
        best = max(best, validation_score(record))
        curve.append((100 * (record["step"] + 1 - start) // (steps - start), best))
    if not curve or curve[-1][0] < FIRST_RUNG:
        return False
    cohort = json.dumps([job.prune, job.trial_seed, job.test_envs])
    rivals = exchange_curves(job.output_dir, hashlib.sha256(cohort.encode()).hexdigest()[:16], curve)
    return is_behind(curve, rivals)


def search_rank(records: Sequence[Record], folder: Path) -> tuple[bool, float, str]:
    """Highest for the winner of a search. Launches and reports must break ties alike."""
    return not records[-1].get("pruned"), validation_score(selected_record(records)), folder.name


def is_behind(curve: Curve, rivals: Sequence[Curve]) -> bool:
    import optuna

    pruner = optuna.pruners.SuccessiveHalvingPruner(FIRST_RUNG, REDUCTION)
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", pruner=pruner, sampler=optuna.samplers.RandomSampler())
    optuna.logging.set_verbosity(level)
    for points in [*rivals, curve]:
        trial, reached, verdict = study.ask(), -1, False
        for share, score in points:
            verdict = False
            if share > reached:
                reached = share
                trial.report(score, share)
                verdict = trial.should_prune()
    return verdict
