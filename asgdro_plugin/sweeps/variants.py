"""Refusing a launch whose variants do not go with the runs that its folder holds."""

from collections.abc import Collection, Sequence

from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.plan import Plan
from asgdro_plugin.sweeps.job import SweepJob
from asgdro_plugin.sweeps.row import Row


def check_against_stored(row: Row, jobs: Sequence[SweepJob], launched: Collection[RunKey]) -> None:
    """Check one variant's search on one test domain. ``launched`` has all the launch's keys, on any data."""
    first, root = jobs[0].key, row.stored.root
    keys = {
        name: run.key.on_any_data
        for name, run in row.stored.runs.items()
        if (run.config.dataset, run.config.test_envs) == (first.dataset, first.test_envs)
        and not (first.data and run.data.short and first.data != run.data.short)
    }
    for key, names in row.stored.like(Plan(jobs[0].config, row.dataset)).items():
        keys |= {name: key for name in names if name in keys}
    # A job that failed before its first evaluation may be corrected.
    begun = {
        name: key
        for name, key in keys.items()
        if key.variant == first.variant and not key.is_fresh and RunFolder(root / name).work()
    }
    unlisted = {name: key for name, key in begun.items() if key not in launched}
    possible = row.possible_keys(list(unlisted.values())) if unlisted else set()
    if edited := [name for name, key in unlisted.items() if key not in possible]:
        raise UserError(
            f"The variant {first.variant!r} has been edited since {root / min(edited)} ran, so its row would "
            "mix two experiments. Nothing was changed. Undo the edit, or give it a new name."
        )
    unnamed = {job.key.on_any_data._replace(variant=None) for job in jobs}
    repeated = [
        name
        for name, key in keys.items()
        if key in unnamed and (row.stored.runs[name].config.flags.seed or key not in launched)
    ]
    if repeated and not begun:
        raise UserError(
            f"{root} has {min(repeated)} from a sweep without variants. As the variant {first.variant!r} it "
            "would get other seeds, and be trained again. Nothing was changed. Use a new --output_dir, or go "
            f"on with those runs as plain {first.algorithm}, under algorithms."
        )
