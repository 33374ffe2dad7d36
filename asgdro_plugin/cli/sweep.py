"""``asgdro sweep launch``, ``status`` and ``delete_incomplete``"""

import logging
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from asgdro_plugin.cli.parser import HelpShows
from asgdro_plugin.config.declaring import Flag, FlagsOf, Section
from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.runs.sweep_folder import our_runs_in
from asgdro_plugin.runs.sweep_manifest import SweepManifest, jobs_not_started
from asgdro_plugin.sweeps import control
from asgdro_plugin.sweeps.estimate import note_estimate
from asgdro_plugin.sweeps.expansion import MAX_JOBS, Expansion, expand
from asgdro_plugin.sweeps.experiment import BY_NAME, Experiment
from asgdro_plugin.sweeps.job import SweepJob
from asgdro_plugin.sweeps.launch import note_waiting, pending_in, run_in_rounds
from asgdro_plugin.sweeps.slots import slots
from asgdro_plugin.sweeps.stored_jobs import StoredJobs
from asgdro_plugin.sweeps.sweep_file import read_settings
from asgdro_plugin.sweeps.worker import Outcome

log = logging.getLogger(__name__)

COMMANDS = {
    "launch": (f"{__name__}:launch", "Run the jobs that are not finished yet"),
    "status": (f"{__name__}:status", "Count the jobs in each state, and list the unfinished"),
    "delete_incomplete": (f"{__name__}:delete_incomplete", "Delete stopped and failed jobs, to start afresh"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    file: Annotated[
        Path | None, Flag("A sweep file in TOML, whose keys are these flags.", positional=True)
    ] = None
    output_dir: Annotated[Path | None, Flag("The sweep's folder. Each job gets its own inside it.")] = None
    experiment: Annotated[dict[str, Any], FlagsOf(Experiment)] = field(default_factory=dict)
    dry_run: Annotated[bool, Flag("List the jobs that would run, with their cost, or be deleted.")] = False
    workers: Annotated[
        int | None,
        Flag(
            "How many jobs run at a time. Without it, one per GPU, or one per core up to 4.", Section.MACHINE
        ),
    ] = None
    command_launcher: Annotated[
        Literal["local", "multi_gpu", "slurm", "dummy"],
        Flag(
            "local uses any visible GPUs, and multi_gpu insists on them. dummy only lists the jobs.",
            Section.MACHINE,
        ),
    ] = "local"
    slurm: Annotated[
        str | None,
        Flag(
            """Options for sbatch as a JSON object, such as '{"partition": "gpu", "time": 240}'.""",
            Section.MACHINE,
            value="JSON",
        ),
    ] = None
    detach: Annotated[bool, Flag("Return once Slurm has the jobs.", Section.MACHINE)] = False
    max_jobs: Annotated[int, Flag("Refuse a sweep that has more jobs than this.", Section.MACHINE)] = MAX_JOBS
    skip_confirmation: Annotated[
        bool, Flag("Do not ask before deleting. Launching never asks.", Section.RARE)
    ] = False
    seed: Annotated[
        int, Flag("Accepted for DomainBed's sake, where it has no effect either.", Section.RARE)
    ] = 0


def _expanded(options: Options, *, is_to_run: bool = True) -> tuple[Expansion, dict[str, Any]]:
    """The jobs, and the options for Slurm."""
    flags = dict(options.experiment)
    flags |= {key: parse_json(flags[key], source=f"--{key}") for key in BY_NAME if key in flags}
    settings = read_settings(options.file and options.file.expanduser(), flags)
    output_dir = options.output_dir or settings.output_dir
    if output_dir is None:
        raise UserError("The sweep has no folder. Give --output_dir.")
    stored = StoredJobs(output_dir.expanduser())
    expansion = expand(settings.experiments, stored, options.max_jobs, is_to_run=is_to_run)
    return expansion, settings.slurm | parse_json(options.slurm, source="--slurm")


def launch(options: Options) -> int:
    """Train several algorithms, settings and trials in parallel. Launching again runs only the unfinished.

    Describe the sweep with flags or with a TOML file; flags override the file.

    Examples:
        asgdro sweep launch --datasets a.csv --algorithms ERM ASGDRO --n_hparams 1 --output_dir runs/a
        asgdro sweep launch --datasets a.csv --grid '{"rho": [0.05, 0.5]}' --output_dir runs/b
        asgdro sweep launch sweeps/smoke.toml --output_dir runs/c --dry_run
    """
    is_on_slurm = options.command_launcher == "slurm"
    if (options.slurm or options.detach) and not is_on_slurm:
        raise UserError("--slurm and --detach need --command_launcher slurm. Add it, or remove them.")
    expansion, slurm_options = _expanded(options)
    if slurm_options and not is_on_slurm:
        log.warning("The jobs run on this machine. For the [slurm] table, add --command_launcher slurm.")
    if options.dry_run or options.command_launcher == "dummy":
        pending = pending_in(expansion, set(), "Would run")
        print("".join(f"{job.as_command()}\n" for job in pending), end="", flush=True)
        note_waiting(expansion)
        if pending and options.command_launcher in ("local", "multi_gpu"):
            note_estimate(pending, expansion.waiting, options.workers)
        return 0
    run = control.Launch()

    def start(jobs: list[SweepJob]) -> None:
        if is_on_slurm:
            run.on_slurm(jobs, slurm_options, wait=not options.detach)
        else:
            needs_gpus = options.command_launcher == "multi_gpu"
            for device, alike in grouped(jobs, lambda job: job.config.flags.device).items():
                run.locally(alike, slots(options.workers, len(alike), needs_gpus=needs_gpus, device=device))

    try:
        run_in_rounds(expansion, start, None if options.detach else lambda: _expanded(options)[0])
    except KeyboardInterrupt:
        _print_summary(expansion.stored.root, run)
        raise
    _print_summary(expansion.stored.root, run)
    return int(run.outcomes[Outcome.FAILED] + run.outcomes[Outcome.INTERRUPTED] > 0)


def _print_summary(root: Path, run: control.Launch) -> None:
    folders = (root / name for name in SweepManifest.read(root).latest)
    print(control.summary(control.states_of(folders) | run.stopped))


def _states(options: Options) -> dict[Path, control.State]:
    """Of the sweep's jobs or, given only a folder, of our runs directly in it."""
    # Any flag that describes jobs must narrow the choice, and never be ignored.
    if options.output_dir and options == Options(
        output_dir=options.output_dir, dry_run=options.dry_run, skip_confirmation=options.skip_confirmation
    ):
        root = options.output_dir.expanduser()
        return control.states_of([*our_runs_in(root), *jobs_not_started(root)])
    return control.states_of(job.folder for job in _expanded(options, is_to_run=False)[0].jobs)


def status(options: Annotated[Options, HelpShows(("output_dir",))]) -> None:
    """Count a sweep's jobs in each state, and list the unfinished ones.

    Add any flag of `asgdro sweep launch`, or its FILE, to mean only those jobs.

    Examples:
        asgdro sweep status --output_dir runs/a
    """
    states = _states(options)
    for path, state in states.items():
        if state not in ("done", "not started"):
            print(f"{state:12}{path}")
    print(control.summary(states))


def delete_incomplete(
    options: Annotated[Options, HelpShows(("output_dir", "dry_run", "skip_confirmation"))],
) -> None:
    """Delete stopped and failed jobs, so that the next launch starts them afresh.

    Add any flag of `asgdro sweep launch`, or its FILE, to mean only those jobs.

    Examples:
        asgdro sweep delete_incomplete --output_dir runs/a --dry_run
    """
    doomed = [path for path, state in _states(options).items() if state in ("failed", "incomplete")]
    print("".join(f"{path}\n" for path in doomed), end="")
    if options.dry_run or (doomed and not options.skip_confirmation and not _confirmed(len(doomed))):
        return
    print(f"Deleted {control.delete(doomed)} jobs.")


def _confirmed(count: int) -> bool:
    sys.stderr.write(f"Delete these {count} jobs? Launching again would resume them instead. (y/n) ")
    sys.stderr.flush()
    if not (answer := sys.stdin.readline()):
        raise UserError("There was no answer, so nothing was deleted. Add --skip_confirmation.")
    return answer.strip().lower() in ("y", "yes")
