"""Acting on a sweep's jobs: telling their states, running the unfinished, deleting the incomplete."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from asgdro_plugin.launch import slurm
from asgdro_plugin.launch.history import History
from asgdro_plugin.launch.local import run_locally
from asgdro_plugin.launch.resources import Slot
from asgdro_plugin.launch.worker import Ending, Outcome, job_command
from asgdro_plugin.records.run_folder import FolderBusy, RunFolder, tail_of
from asgdro_plugin.records.sweep_folder import SLURM_LOGS
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import plan

log = logging.getLogger(__name__)
State = Literal["done", "damaged", "running", "queued", "failed", "incomplete", "stopped", "not started"]
STARTABLE: tuple[State, ...] = ("damaged", "failed", "incomplete", "not started")


def states_of(paths: Iterable[Path]) -> dict[Path, State]:
    folders = [RunFolder(path) for path in paths]
    queue = slurm.queued_ids() if any(folder.slurm_id for folder in folders) else set()
    return {folder.path: _state(folder, queue) for folder in folders}


def _state(folder: RunFolder, queue: set[str]) -> State:
    if not folder.path.exists():
        return "not started"
    if folder.is_finished:
        return "done"
    if folder.is_locked():
        return "running"
    if folder.slurm_id in queue:
        return "queued"
    if folder.is_done:
        return "damaged"
    return "failed" if folder.has_failed else "incomplete"


def summary(states: Mapping[Path, State]) -> str:
    counts = Counter(states.values())
    return f"{len(states):,} jobs: " + ", ".join(f"{n:,} {state}" for state, n in sorted(counts.items()))


def check_data(jobs: Sequence[Job], history: History) -> None:
    """Missing or misshapen data is refused once, and its files are read once, before any job starts."""
    for job in {(job.dataset, job.data_dir, job.groupby): job for job in jobs if not job.download}.values():
        checked = plan(replace(job, output_dir=history.root))
        checked.dataset.check(checked.job.data_dir)
        if checked.dataset.folder or checked.dataset.is_own:
            history.fingerprint(checked)


@dataclass
class Launch:
    """Counts the jobs' outcomes, and shows each failure as it happens."""

    outcomes: Counter[Outcome] = field(default_factory=Counter)
    stopped: dict[Path, State] = field(default_factory=dict)

    def locally(self, jobs: Sequence[Job], slots: Sequence[Slot]) -> None:
        run_locally(jobs, slots, self._note)

    def on_slurm(self, jobs: Sequence[Job], options: Mapping[str, Any], *, wait: bool) -> None:
        commands = [slurm.Command(job_command(job)) for job in jobs]
        submitted, logs = {}, jobs[0].output_dir.parent / SLURM_LOGS
        for job, handle in zip(jobs, slurm.submit(commands, logs, options), strict=True):
            RunFolder(job.output_dir).note_slurm_id(handle.job_id)
            submitted[handle.job_id] = (job, handle.paths.stdout)
        log.info("Submitted %d jobs to Slurm. They go on if this command ends.", len(jobs))
        for ended in slurm.as_they_end(list(submitted)) if wait else ():
            job, slurm_log = submitted[ended]
            folder = RunFolder(job.output_dir)
            if folder.is_finished or folder.is_locked():
                self._note(job, Ending(Outcome.DONE if folder.is_finished else Outcome.ELSEWHERE))
            else:
                self._note(job, Ending(Outcome.FAILED, "" if folder.has_failed else tail_of(slurm_log)))

    def _note(self, job: Job, ending: Ending) -> None:
        self.outcomes[ending.outcome] += 1
        if ending.outcome == Outcome.INTERRUPTED and not RunFolder(job.output_dir).is_finished:
            self.stopped[job.output_dir] = "stopped"
        if ending.outcome == Outcome.FAILED:
            path = RunFolder(job.output_dir).log
            tail = tail_of(path)
            # On a full disk the log lacks the error.
            lines = [tail, *([ending.error] if ending.error not in tail else [])]
            log.warning("%s failed. The end of %s:\n%s", job.output_dir.name, path, "\n".join(lines).strip())


def delete(paths: Iterable[Path]) -> int:
    """Delete those that are still neither finished nor running. Returns how many."""
    deleted = 0
    for folder in map(RunFolder, paths):
        with suppress(FolderBusy), folder.locked(0):
            if not folder.is_done:
                shutil.rmtree(folder.path, ignore_errors=True)
                deleted += 1
    return deleted
