"""The winner of a search on one trial."""

from collections.abc import Sequence

from asgdro_plugin.errors import warn_once
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.records.scores import ONLY_PRUNED, search_rank
from asgdro_plugin.training.job import Job


def winner_among(jobs: Sequence[Job]) -> Job | None:
    """By validation score. None until each has finished or failed, as a draw that diverges does."""
    folders = [RunFolder(job.output_dir) for job in jobs]
    finished = [(job, folder) for job, folder in zip(jobs, folders, strict=True) if folder.is_finished]
    failed = [folder.path for folder in folders if folder.has_failed and not folder.is_finished]
    if not finished or len(finished) + len(failed) < len(jobs):
        return None
    job, folder = max(finished, key=lambda each: search_rank(each[1].read_records(), each[1].path))
    if folder.read_records()[-1].get("pruned"):
        warn_once(f"The search of {folder.path.name} has no winner. {ONLY_PRUNED}")
        return None
    if failed:
        warn_once(f"{len(failed)} job(s) of a search failed, such as {failed[0].name}. The rest compete.")
    return job
