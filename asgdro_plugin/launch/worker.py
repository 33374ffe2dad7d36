"""One job of a sweep, in a process of its own. ``python -m`` this module runs a job given as JSON."""

import json
import os
import sys
from dataclasses import asdict
from enum import IntEnum
from typing import NamedTuple

from pydantic import TypeAdapter

from asgdro_plugin.records.run_folder import FolderBusy, RunFolder
from asgdro_plugin.records.run_log import logging_to
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import plan

SECONDS_TO_WAIT_FOR_LOCK = 0.5  # `sweep status` holds it for an instant.


class Outcome(IntEnum):
    """The process's exit status. Any other means that it was killed."""

    DONE = 0
    FAILED = 1
    ELSEWHERE = 75
    INTERRUPTED = 130


class Ending(NamedTuple):
    outcome: Outcome
    error: str = ""


def run_job(job: Job, lock_timeout: float = SECONDS_TO_WAIT_FOR_LOCK) -> Ending:
    """All that the job prints goes to its log."""
    folder = RunFolder(job.output_dir)
    try:
        with folder.locked(lock_timeout):
            if not folder.is_finished:
                _train(job, folder)
    except FolderBusy:
        return Ending(Outcome.ELSEWHERE)
    except KeyboardInterrupt:
        return Ending(Outcome.INTERRUPTED)
    except Exception as error:
        folder.mark_failed(True)
        return Ending(Outcome.FAILED, str(error))
    return Ending(Outcome.DONE)


def _train(job: Job, folder: RunFolder) -> None:
    folder.mark_failed(False)
    with folder.log.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    with logging_to(folder):
        from asgdro_plugin.training.loop import train

        train(plan(job), holds_folder=True)


def job_command(job: Job) -> list[str]:
    """An argument list, never a shell string, so that any name stays text."""
    flags = json.dumps(asdict(job), default=lambda path: str(path.expanduser().absolute()))
    return [sys.executable, "-m", __name__, flags]


if __name__ == "__main__":
    # On a cluster the same job's last attempt may still be letting go of the folder.
    raise SystemExit(run_job(TypeAdapter(Job).validate_json(sys.argv[1]), lock_timeout=30).outcome)
