"""Refusing a launch whose variants do not go with the runs that its folder holds."""

from collections.abc import Callable, Collection, Iterable, Sequence

from asgdro_plugin.errors import UserError
from asgdro_plugin.launch.history import History, stem_of
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.training.job import Job


def check_against_stored(
    jobs: Sequence[Job], wider: Callable[[int], Iterable[Job]], history: History, listed: Collection[str]
) -> None:
    """For one variant's search on one test domain. ``wider`` gives it from draw 0, with so many more draws.

    ``listed`` has the stems of all the launch's jobs.
    """
    first, stems = jobs[0], {stem_of(job.output_dir.name) for job in jobs}
    data = first.output_dir.name.partition("_v-")[0]
    runs = [
        run
        for run in history.stored
        if run.name.startswith(f"{data}_") and tuple(run.identity.get("test_envs") or ()) == first.test_envs
    ]
    own = [
        run
        for run in runs
        if run.identity.get("variant") == first.variant and not run.identity.get("fresh_trial")
    ]
    # A job that failed before its first evaluation may be corrected.
    stored = {stem_of(run.name) for run in own if RunFolder(history.root / run.name).work()}
    if (gone := stored - stems) and (
        gone := gone - {stem_of(job.output_dir.name) for job in wider(len(gone))}
    ):
        raise UserError(
            f"The variant {first.variant!r} has been edited since {history.root / min(gone)}_* ran, so its "
            "row would mix two experiments. Nothing was changed. Undo the edit, or give it a new name."
        )
    plain = [run for run in runs if not run.identity.get("variant")]
    unpaired = {
        stem_of(run.name) for run in plain if run.identity.get("seed") or stem_of(run.name) not in listed
    }
    if not stored and (repeated := unpaired & {history.unnamed[stem] for stem in stems}):
        raise UserError(
            f"{history.root} has {min(repeated)}_* from a sweep without variants. As the variant "
            f"{first.variant!r} it would get other seeds, and be trained again. Nothing was changed. Use a "
            f"new --output_dir, or go on with those runs as plain {first.algorithm}, under algorithms."
        )
