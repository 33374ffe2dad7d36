"""``--command_launcher slurm`` for DomainBed's own sweep script, with options from ``ASGDRO_SLURM``."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType


def extend(module: ModuleType) -> None:
    module.REGISTRY.setdefault("slurm", slurm_launcher)


def slurm_launcher(commands: Sequence[str]) -> None:
    """Submit the commands and wait. The host's runs cannot resume, so a requeued one starts again."""
    from asgdro_plugin.config.fields import parse_json
    from asgdro_plugin.errors import UserError
    from asgdro_plugin.runs.folder import RESULTS, RunFolder
    from asgdro_plugin.runs.sweep_folder import SLURM_LOGS
    from asgdro_plugin.sweeps import slurm

    if not commands:
        return
    lists = [[sys.executable, "-m", __name__, *shlex.split(command)[1:]] for command in commands]
    folders = [RunFolder(Path(arguments[arguments.index("--output_dir") + 1])) for arguments in lists]
    tasks = [
        slurm.Command(arguments, folder.path / RESULTS)
        for arguments, folder in zip(lists, folders, strict=True)
    ]
    options = parse_json(os.environ.get("ASGDRO_SLURM"), source="ASGDRO_SLURM")
    logs = folders[0].path.parent / SLURM_LOGS
    jobs = {job.job_id: job for job in slurm.submit(tasks, logs, options)}
    folder_of = dict(zip(jobs, folders, strict=True))
    print(f"Submitted {len(jobs)} jobs to Slurm. Ctrl-C stops the waiting, not the jobs.", file=sys.stderr)
    if failed := [ended for ended in slurm.as_they_end(list(jobs)) if not folder_of[ended].is_done]:
        raise UserError(f"{len(failed)} of {len(jobs)} jobs failed. See {jobs[failed[0]].paths.stdout}.")


def _run_job(arguments: Sequence[str]) -> None:
    """Become the host's script. Any GPU is tried first, since the script would fall back on the CPU."""
    from asgdro_plugin.errors import UserError
    from asgdro_plugin.resources import needs_gpu

    if needs_gpu():
        from asgdro_plugin.training.devices import pick_device

        try:
            pick_device()
        except UserError as error:
            raise SystemExit(f"asgdro: error: {error}") from None
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    _run_job(sys.argv[1:])
