"""Running commands as Slurm job arrays, through submitit, requeued when they are preempted or time out."""

import getpass
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from asgdro_plugin import progress
from asgdro_plugin.errors import STOP_SIGNALS, UserError, first_line
from asgdro_plugin.registry import VARIABLE, named_plugins
from asgdro_plugin.resources import NEEDS_GPU
from asgdro_plugin.sweeps.sbatch_options import asks_for_gpus, in_standard_spelling, submitit_parameters
from asgdro_plugin.sweeps.worker import Outcome

ARRAY_SIZE = 1000  # Slurm's default MaxArraySize is 1001.
MAX_TIMEOUTS = 100
SECONDS_BETWEEN_POLLS = (1.0, 30.0)  # At first, and at most.
SECONDS_TO_CHECKPOINT = 80  # Slurm's warning comes 90 seconds before the end.
SECONDS_FOR_SLURMS_VERDICT = 120
DEFAULTS = {"job_name": "asgdro", "time": 1440, "stderr_to_stdout": True, "requeue": True}
CORES_PER_GPU = 4


class Command:
    """What submitit runs. ``stale`` is a file that an attempt which cannot resume leaves behind."""

    def __init__(self, arguments: Sequence[str], stale: Path | None = None) -> None:
        self.arguments = list(arguments)
        self.stale = stale
        self.environment = {VARIABLE: os.pathsep.join(named_plugins())}  # A cluster may not pass it on.
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self) -> int:
        if self.stale and self.stale.exists():
            self.stale.replace(self.stale.with_suffix(f".interrupted{time.time_ns()}"))
        self._child = subprocess.Popen(self.arguments, env={**os.environ, **self.environment})
        while (status := self._child.poll()) is None:  # Not `wait`: `checkpoint` runs in a signal handler.
            time.sleep(0.2)
        if status == Outcome.INTERRUPTED or status in [-number for number in STOP_SIGNALS]:
            time.sleep(SECONDS_FOR_SLURMS_VERDICT)  # It will requeue the job, or kill it if it was cancelled.
        return status

    def checkpoint(self) -> Any:
        """Stop the command, and return the job to run in its place. submitit calls this to requeue."""
        if self._child:
            self._child.terminate()
            deadline = time.monotonic() + SECONDS_TO_CHECKPOINT
            while self._child.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
        again = copy(self)
        again._child = None
        return _submitit().helpers.DelayedSubmission(again)


def _submitit() -> Any:
    try:
        import submitit
    except ImportError:
        raise UserError("The Slurm launcher needs submitit. Run: pip install submitit") from None
    return submitit


def _slurm(*command: str) -> str:
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise UserError(f"{command[0]} failed: {finished.stderr.strip()}. Check that Slurm is up.")
    return finished.stdout


def submit(commands: Sequence[Command], logs: Path, options: Mapping[str, Any]) -> Iterator[Any]:
    """Yields submitit's job for each command. ``options`` are sbatch's or its ``SlurmExecutor``'s."""
    submitit = _submitit()
    if not shutil.which("sbatch"):
        raise UserError("There is no sbatch here. Launch from a Slurm login node, or use the local launcher.")
    if "%" in str(logs.absolute()):
        raise UserError(f"Slurm reads % in a log's path as a pattern. Use a folder other than {logs.parent}.")
    known = submitit.SlurmExecutor._valid_parameters()
    options = _with_defaults(in_standard_spelling(options, known))
    parameters = submitit_parameters(options, known)
    if asks_for_gpus(options):
        for command in commands:
            command.environment[NEEDS_GPU] = "1"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_TIMEOUTS)
    executor.update_parameters(**parameters)
    for start in range(0, len(commands), ARRAY_SIZE):
        try:
            yield from executor.submit_array(commands[start : start + ARRAY_SIZE])
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            raise UserError(f"Slurm refused the jobs: {first_line(error)}. Correct its options.") from None


def _with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    partition = options.get("partition") or os.getenv("SBATCH_PARTITION")
    if asks_for_gpus(options) is None and _has_gpus(partition):
        cores = {} if "cpus_per_gpu" in options else {"cpus_per_task": CORES_PER_GPU}  # sbatch refuses both.
        return {**DEFAULTS, "gpus_per_node": 1, **cores, **options}
    return {**DEFAULTS, **options}


def _has_gpus(partition: object) -> bool:
    """Whether that partition has GPUs, or else the default one, which sinfo marks with a star."""
    named = ["--partition", str(partition)] if partition else []
    listing = _slurm("sinfo", "--noheader", "--format=%P %G", *named)
    lines = (line.partition(" ") for line in listing.splitlines())
    return any("gpu" in resources for name, _, resources in lines if partition or name.endswith("*"))


def queued_ids() -> set[str]:
    """This user's pending and running jobs. It asks squeue, as not every cluster keeps accounts."""
    if not shutil.which("squeue"):
        return set()
    return set(_slurm("squeue", "--noheader", "--array", "--format=%i", "--user", getpass.getuser()).split())


def as_they_end(ids: Sequence[str]) -> Iterator[str]:
    """Each job's id, once it has left the queue."""
    left = set(ids)
    pause, longest_pause = SECONDS_BETWEEN_POLLS
    with progress.task("Slurm jobs", len(ids)) as advance:
        while left:
            time.sleep(pause)
            pause = min(pause * 1.1, longest_pause)
            try:
                ended = left - queued_ids()
            except UserError:  # A busy controller drops requests now and then.
                continue
            left -= ended
            yield from sorted(ended)
            advance(len(ended))
