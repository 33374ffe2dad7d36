"""Both sides get the same images, model, steps, draws and selection rule, one after the other."""

import json
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import tyro

from asgdro_plugin.data.readers.image_files import images_under
from asgdro_plugin.reports.formats import in_markdown
from asgdro_plugin.reports.results import build_report
from asgdro_plugin.reports.tables import Table
from asgdro_plugin.runs.sweep_folder import find_runs
from asgdro_plugin.seeding import job_seed
from asgdro_plugin.sweeps.slots import slots
from benchmarks.job.measuring import measured
from benchmarks.step.contenders import DOMAINBED_DIR

PARTS = ("loading", "steps", "evaluation", "saving")
LEAN = {"score_selection_only": True, "score_training_data": False}
# Each has its hyperparameters and its flags.
RUNS = {
    "Ours, every score": ({}, []),
    "Ours, what selection reads": (LEAN, []),
    "Ours, sharpness_start 0.75": (LEAN | {"sharpness_start": 0.75}, []),
    "Our ERM": (LEAN, ["--algorithm", "ERM"]),
}
SWEEPS = {
    "Ours, what selection reads": (LEAN, []),
    "Ours, pruned": (LEAN, ["--prune"]),
    "Ours, pruned, momentum": (LEAN | {"perturbation": "momentum"}, ["--prune"]),
}


@dataclass(frozen=True)
class Options:
    """The cost of a finished run and of a finished sweep on PACS. Running it again goes on."""

    data_dir: Path
    """The folder that holds PACS."""
    output_dir: Path
    parts: tuple[Literal["run", "sweep"], ...] = ("run", "sweep")
    backbone: str = "resnet18.a1_in1k"
    image_size: int = 64
    every: int = 40
    """Takes every so many of PACS' images."""
    steps: int = 20
    evaluations: int = 10
    draws: int = 20
    test_env: int = 0

    def flags(self, more):
        hparams = {
            "backbone": self.backbone,
            "image_size": self.image_size,
            "batch_norm": "joint",
            "num_workers": 0,
        }
        flags = ["--data_dir", self.output_dir / "data", "--test_envs", self.test_env, "--steps", self.steps]
        return [
            *flags,
            "--checkpoint_freq",
            self.steps // self.evaluations,
            "--hparams",
            json.dumps(hparams | more),
        ]


def thin_out(options):
    for image in map(Path, list(images_under(options.data_dir / "PACS"))[:: options.every]):
        if not (copy := options.output_dir / "data" / image.relative_to(options.data_dir)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, copy)


def afresh(command, folder):
    """A run that was cut off starts again, since a resumed one would look quick."""
    if not (note := folder.with_name(f"{folder.name}.json")).exists():
        shutil.rmtree(folder, ignore_errors=True)
    return measured([*command, "--output_dir", folder], DOMAINBED_DIR, note)


def hosts(options, algorithm, draws, folder):
    """One job after another, as its local launcher runs them. Its sweep cannot hold out one domain alone."""
    jobs = []
    for draw in range(draws):
        seed = job_seed("PACS", algorithm, [options.test_env], draw, 0)
        flags = ["--dataset", "PACS", "--algorithm", algorithm, "--hparams_seed", draw, "--seed", seed]
        jobs.append(afresh(["domainbed.scripts.train", *flags, *options.flags({})], folder / str(draw)))
    return Counter({**sum(jobs, Counter()), "peak": max(job["peak"] for job in jobs)})


def row(title, figures, folder, baseline, *, workers=1):
    shares = [figures[part] / (workers * figures["wall"]) for part in PARTS]
    steps = sum(run.read_records()[-1]["step"] + 1 for run in find_runs(folder))
    (cell,) = build_report(folder, "training_domain").cells
    costs = [
        f"{figures['wall']:.0f}",
        f"{baseline / figures['wall']:.2f}",
        *(f"{s:.0%}" for s in [1 - sum(shares), *shares]),
    ]
    (pick,) = cell.picks
    scores = [
        f"{pick.run.args['hparams_seed']}, {pick.record['step']}",
        f"{100 * pick.validation:.1f}",
        f"{cell.mean:.1f}",
    ]
    return [title, *costs, f"{steps:,}", f"{figures['peak']:,.0f}", *scores]


def claim(options):
    """Figures that were measured with other options must not be printed for these."""
    note, stated = options.output_dir / "options.txt", repr(replace(options, parts=()))
    if note.exists() and note.read_text() != stated:
        sys.exit(f"{options.output_dir} was measured with other options. Use a new folder.")
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(stated)


def main(options):
    claim(options)
    thin_out(options)
    header = [
        "",
        "Seconds",
        "Times faster",
        "Start-up and idle",
        *map(str.title, PARTS),
        "Steps taken",
        "Peak MB",
    ]
    header += ["Selected draw, step", "Validation", "Test"]
    for part in options.parts:
        root, is_sweep = options.output_dir / part, part == "sweep"
        algorithm, draws = ("ASGDRO", options.draws) if is_sweep else ("ERM", 1)
        theirs = hosts(options, algorithm, draws, root / "host")
        rows = [row(f"DomainBed, {algorithm}", theirs, root / "host", theirs["wall"])]
        command = ["train", "--dataset", "PACS"]
        if is_sweep:
            command = ["sweep", "launch", "--datasets", "PACS", "--n_trials", 1, "--n_hparams", draws]
        for number, (title, (hparams, flags)) in enumerate((SWEEPS if is_sweep else RUNS).items()):
            folder, workers = root / f"ours{number}", len(slots(None, draws))
            ours = afresh(["asgdro_plugin", *command, *flags, *options.flags(hparams)], folder)
            rows.append(row(title, ours, folder, theirs["wall"], workers=workers))
        print(in_markdown([Table(f"One {part} of ASGDRO", header, rows)]), flush=True)


if __name__ == "__main__":
    given = tyro.cli(Options, use_underscores=True)
    main(
        Options(
            **vars(given) | {"data_dir": given.data_dir.resolve(), "output_dir": given.output_dir.resolve()}
        )
    )
