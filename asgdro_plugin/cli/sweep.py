"""``asgdro sweep launch``, ``status`` and ``delete_incomplete``"""

import logging
import shlex
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from tyro.conf import Positional

from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import parse_json
from asgdro_plugin.launch import control
from asgdro_plugin.launch.experiment import BY_NAME, Experiment
from asgdro_plugin.launch.history import History
from asgdro_plugin.launch.resources import slots
from asgdro_plugin.launch.sweep import Expansion, expand
from asgdro_plugin.launch.sweep_file import read_settings
from asgdro_plugin.launch.worker import Outcome
from asgdro_plugin.records.sweep_folder import (
    DEFAULTS_VERSION,
    defaults_version_of,
    jobs_not_started,
    note_jobs,
    our_runs_in,
)
from asgdro_plugin.training.job import Job, Tracker

log = logging.getLogger(__name__)

COMMANDS = {
    "launch": (f"{__name__}:launch", "Run the jobs that are not finished yet"),
    "status": (f"{__name__}:status", "Count the jobs in each state, and list the unfinished"),
    "delete_incomplete": (f"{__name__}:delete_incomplete", "Delete stopped and failed jobs, to start afresh"),
}


@dataclass(frozen=True)
class Options(Columns):
    """Train several algorithms, settings and trials in parallel. Launching again runs only what is not
    finished. Describe the sweep with flags or with a TOML file; flags override the file."""

    file: Positional[Path | None] = None
    """A sweep file in TOML, whose keys are these flags."""
    output_dir: Path | None = None
    """The sweep's folder. Each job gets its own inside it."""
    data_dir: Path | None = None
    """The folder that holds the named data sets' folders."""
    datasets: tuple[str, ...] | None = None
    """Names, such as ColoredDigits or PACS, or the paths of your own tables or folders."""
    algorithms: tuple[str, ...] | None = None
    """The algorithms to compare; `asgdro algorithms` lists them. Without it, ASGDRO."""
    n_trials: int | None = None
    """How often each setting is repeated with other seeds. Without it, 3."""
    n_fresh_trials: int | None = None
    """Search on one trial, and then run its winner alone on this many others."""
    n_hparams: int | None = None
    """How many settings each algorithm tries. 1 tries only the defaults. Without it 20, or 1 with a grid."""
    n_hparams_from: int | None = None
    """The first setting to try, counted from 0, so that a search can be shared out."""
    prune: bool = False
    """Stop unpromising draws early, on validation data."""
    single_test_envs: bool = False
    """Hold out one domain at a time, not pairs as well. Only leave-one-out selection needs pairs."""
    test_envs: tuple[int, ...] | None = None
    """Hold out only these domains, numbered from 0, one at a time."""
    hparams: str | None = None
    """Hyperparameters for every job, as a JSON object such as '{"lr": 0.001}'."""
    grid: str | None = None
    """Values to try in every combination, such as '{"rho": [0.05, 0.5]}'."""
    search: str | None = None
    """Ranges to draw from, such as '{"lr": {"log": [1e-5, 1e-2]}}'. The rest stays at its defaults."""
    steps: int | None = None
    """The number of training steps in each job. Without it, the data set's own."""
    checkpoint_freq: int | None = None
    """Evaluate and save every this many steps. Without it, as the data set does."""
    holdout_fraction: float | None = None
    """The share of each domain that is kept for validation. Without it, 0.2."""
    groupby: tuple[str, ...] | None = None
    """The columns of a table, or the metadata fields of a WILDS data set, that make the groups."""
    download: bool = False
    """Download a WILDS data set or MNIST, if it is not in the data folder."""
    skip_model_save: bool = False
    """Delete each job's checkpoints when it finishes."""
    cache_dir: Path | None = None
    """Where a frozen part's features are kept. Without it, ASGDRO_CACHE_DIR, or ~/.cache/asgdro."""
    log: tuple[Tracker, ...] | None = None
    """Also send each job's losses, accuracy by group and group weights to these trackers."""
    command_launcher: Literal["local", "multi_gpu", "slurm", "dummy"] = "local"
    """local uses any visible GPUs, and multi_gpu insists on them. dummy is --dry_run."""
    workers: int | None = None
    """How many jobs run at a time. Without it, one per GPU, or one per core up to 4."""
    slurm: str | None = None
    """Options for sbatch as a JSON object, such as '{"partition": "gpu", "time": 240}'."""
    detach: bool = False
    """Return once Slurm has the jobs."""
    dry_run: bool = False
    """List the jobs that would run or be deleted, and do nothing."""
    max_jobs: int = 100_000
    """Refuse a sweep that has more jobs than this."""
    skip_confirmation: bool = False
    """Do not ask before deleting. Launching never asks."""
    task: Literal["domain_generalization"] = "domain_generalization"
    """Accepted for DomainBed's sake. No algorithm here adapts to unlabelled data."""
    seed: int = 0
    """Accepted for DomainBed's sake, where it has no effect either."""


def _expanded(options: Options, *, is_to_run: bool = True) -> tuple[Expansion, History, dict[str, Any]]:
    """The jobs, their folder's past, and the options for Slurm."""
    given = {name: v for name, v in asdict(options).items() if v is not None and v is not False}
    flags = {name: value for name, value in given.items() if name in Experiment.model_fields}
    flags |= {key: parse_json(flags[key], source=f"--{key}") for key in BY_NAME if key in flags}
    settings = read_settings(options.file and options.file.expanduser(), flags)
    output_dir = options.output_dir or settings.output_dir
    if output_dir is None:
        raise UserError("The sweep has no folder. Give --output_dir.")
    history = History(output_dir.expanduser())
    expansion = expand(settings.experiments, history, options.max_jobs, is_to_run=is_to_run)
    for change in history.changes(expansion.jobs):
        log.warning("%s", change)
    return expansion, history, settings.slurm | parse_json(options.slurm, source="--slurm")


def launch(options: Options) -> int:
    if (options.slurm or options.detach) and options.command_launcher != "slurm":
        raise UserError("--slurm and --detach need --command_launcher slurm. Add it, or remove them.")
    run, tried = control.Launch(), set[Path]()
    is_dry = options.dry_run or options.command_launcher == "dummy"
    expansion, history, slurm_options = _expanded(options)
    if slurm_options and options.command_launcher != "slurm":
        log.warning("The jobs run on this machine. For the [slurm] table, add --command_launcher slurm.")
    # A second round runs the winners of the searches that ended in the first.
    while pending := _announced(expansion, history, tried, is_dry=is_dry):
        if is_dry:
            print("".join(f"{_train_command(job)}\n" for job in pending), end="")
            break
        control.check_data(pending, history)
        note_jobs(history.root, [job.output_dir for job in expansion.jobs])
        try:
            if options.command_launcher == "slurm":
                run.on_slurm(pending, slurm_options, wait=not options.detach)
            else:
                use_gpus = True if options.command_launcher == "multi_gpu" else None
                run.locally(pending, slots(options.workers, len(pending), use_gpus=use_gpus))
        except KeyboardInterrupt:
            print(control.summary(control.states_of(job.output_dir for job in expansion.jobs) | run.stopped))
            raise
        tried |= {job.output_dir for job in pending}
        if options.detach or not expansion.has_fresh_trials:
            break
        expansion, history, _ = _expanded(options)
    if expansion.waiting:
        log.info(
            "%d fresh trials wait for their search. Launch again once it has a winner.", expansion.waiting
        )
    if not is_dry:
        note_jobs(history.root, [job.output_dir for job in expansion.jobs])
        print(control.summary(control.states_of(job.output_dir for job in expansion.jobs) | run.stopped))
    return int(run.outcomes[Outcome.FAILED] + run.outcomes[Outcome.INTERRUPTED] > 0)


def _announced(expansion: Expansion, history: History, tried: set[Path], *, is_dry: bool) -> list[Job]:
    """The jobs to run now."""
    states = control.states_of(job.output_dir for job in expansion.jobs)
    pending = [
        j for j in expansion.jobs if states[j.output_dir] in control.STARTABLE and j.output_dir not in tried
    ]
    if pending or not tried:
        log.info(
            "%s. %s %s.", control.summary(states), "Would run" if is_dry else "Running", f"{len(pending):,}"
        )
    if pending and defaults_version_of(history.root) < DEFAULTS_VERSION:
        log.info("This sweep keeps the older defaults that it began with. A new folder gets today's.")
    if pairs := sum(len(job.test_envs or ()) == 2 for job in pending):
        log.info("%d of them serve leave-one-out selection alone; --single_test_envs omits them.", pairs)
    return pending


def _train_command(job: Job) -> str:
    """The same job as a command that a user could type."""
    words = ["asgdro", "train"]
    for name, value in job.flags_given().items():
        if value != ():
            values = () if value is True else value if isinstance(value, tuple) else (value,)
            is_like_a_flag = isinstance(value, str) and value.startswith("-")
            words += [f"--{name}={value}"] if is_like_a_flag else [f"--{name}", *map(str, values)]
    return shlex.join(words)


def _states(options: Options) -> dict[Path, control.State]:
    """Of the sweep's jobs or, given only a folder, of our runs directly in it."""
    # Any flag that describes jobs must narrow the choice, and never be ignored.
    if options.output_dir and options == Options(
        output_dir=options.output_dir, dry_run=options.dry_run, skip_confirmation=options.skip_confirmation
    ):
        root = options.output_dir.expanduser()
        return control.states_of([*our_runs_in(root), *jobs_not_started(root)])
    return control.states_of(job.output_dir for job in _expanded(options, is_to_run=False)[0].jobs)


def status(options: Options) -> None:
    states = _states(options)
    for path, state in states.items():
        if state not in ("done", "not started"):
            print(f"{state:12}{path}")
    print(control.summary(states))


def delete_incomplete(options: Options) -> None:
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
