"""One job of a sweep, in a process of its own. ``python -m`` this module runs a job given as JSON."""

import json
import os
import sys
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.runs.folder import FolderBusy, RunFolder
from asgdro_plugin.runs.log import hearing_warnings, logging_to
from asgdro_plugin.runs.plan import Plan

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
    warnings: tuple[str, ...] = ()


def run_job(config: RunConfig, lock_timeout: float = SECONDS_TO_WAIT_FOR_LOCK) -> Ending:
    """All that the job prints goes to its log."""
    folder = RunFolder(config.flags.output_dir)
    try:
        with folder.locked(lock_timeout), hearing_warnings() as heard:
            if not folder.is_finished:
                _train(config, folder)
    except FolderBusy:
        return Ending(Outcome.ELSEWHERE)
    except KeyboardInterrupt:
        return Ending(Outcome.INTERRUPTED)
    except Exception as error:
        folder.mark_failed(True)
        return Ending(Outcome.FAILED, str(error))
    return Ending(Outcome.DONE, warnings=tuple(record.getMessage() for record in heard))


def _train(config: RunConfig, folder: RunFolder) -> None:
    folder.mark_failed(False)
    sys.stdout.flush()  # What an earlier job printed belongs in its own log.
    with folder.log.open("ab") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    with logging_to(folder):
        from asgdro_plugin.runs.runner import train

        train(Plan.of(config), holds_folder=True)


def job_command(config: RunConfig) -> list[str]:
    """An argument list, never a shell string, so that any name stays text."""
    flags = replace(config.flags, output_dir=config.flags.output_dir.absolute())
    return [sys.executable, "-m", __name__, json.dumps(replace(config, flags=flags).to_json())]


if __name__ == "__main__":
    # On a cluster the same job's last attempt may still be letting go of the folder.
    raise SystemExit(run_job(RunConfig.from_json(json.loads(sys.argv[1])), lock_timeout=30).outcome)
