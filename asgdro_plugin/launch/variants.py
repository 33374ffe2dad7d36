"""Refusing a launch whose variants do not go with the runs that its folder holds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from asgdro_plugin.errors import UserError
from asgdro_plugin.launch.history import History, stem_of
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.training.job import Job


def check_against_stored(jobs: Sequence[Job], history: History) -> None:
    variants = [job for job in jobs if job.variant and not job.fresh_trial]
    if not variants:
        return
    planned, stored = defaultdict(set), defaultdict(set)
    for job in variants:
        planned[_row(job.output_dir.name, job.variant, job.test_envs)].add(stem_of(job.output_dir.name))
    runs = [run for run in history.stored if RunFolder(history.root / run.name).work()]
    for name, _, identity in runs:
        if identity.get("variant") and not identity.get("fresh_trial"):
            stored[_row(name, identity["variant"], identity["test_envs"])].add(stem_of(name))
    for row in planned.keys() & stored.keys():
        # A wider search adds to the stored runs, and a narrower one picks among them.
        if (gone := stored[row] - planned[row]) and planned[row] - stored[row]:
            raise UserError(
                f"The variant {row[1]!r} has been edited since {history.root / min(gone)}_* ran, so its "
                "row would mix two experiments. Nothing was changed. Undo the edit, or give it a new name."
            )
    listed = {stem_of(job.output_dir.name) for job in jobs}
    plain = {stem_of(run.name) for run in runs if not run.identity.get("variant")} - listed
    for job in variants:
        row = _row(job.output_dir.name, job.variant, job.test_envs)
        if row not in stored and (stem := history.unnamed[stem_of(job.output_dir.name)]) in plain:
            raise UserError(
                f"{history.root} has {stem}_* from a sweep without variants. As the variant "
                f"{job.variant!r} it would get other seeds, and be trained again. Nothing was changed. Use a "
                f"new --output_dir, or keep those runs by listing {job.algorithm} under algorithms."
            )


def _row(folder: str, variant: Any, test_envs: Any) -> tuple[str, str, tuple[int, ...]]:
    """A folder's name starts with its data's."""
    return folder.partition("_v-")[0], variant, tuple(test_envs or ())
