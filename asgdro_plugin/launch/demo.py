"""A small sweep on embedded data: four methods and three trials, offline."""

from pathlib import Path

from asgdro_plugin import progress
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.seeding import job_seed
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.loop import train
from asgdro_plugin.training.plan import plan

DATASET = "ColoredDigits"
ALGORITHMS = ("ERM", "ASAM", "GroupDRO", "ASGDRO")
TRIALS = 3


def run_demo(output_dir: Path) -> None:
    plans = [
        plan(
            Job(
                dataset=DATASET,
                algorithm=algorithm,
                output_dir=output_dir / f"{algorithm}_{trial}",
                trial_seed=trial,
                seed=job_seed(DATASET, algorithm, [], 0, trial),
                device="cpu",  # The model is too small to gain from a GPU.
            )
        )
        for trial in range(TRIALS)
        for algorithm in ALGORITHMS
    ]
    RunFolder(output_dir).check_is_no_run()
    for each in plans:
        RunFolder(each.job.output_dir).check_holds(each.identity)
    with progress.task("Demo runs", len(plans)) as advance:
        for each in plans:
            train(each)
            advance(1)
