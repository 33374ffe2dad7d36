"""A small sweep on embedded data: four methods and three trials, offline."""

from dataclasses import replace
from pathlib import Path

from asgdro_plugin.errors import UserError
from asgdro_plugin.launch.control import Launch
from asgdro_plugin.launch.experiment import Experiment
from asgdro_plugin.launch.history import History
from asgdro_plugin.launch.resources import Slot, slots
from asgdro_plugin.launch.sweep import expand
from asgdro_plugin.launch.worker import Outcome
from asgdro_plugin.records.run_folder import RunFolder

DEMO = Experiment(datasets=["ColoredDigits"], algorithms=["ERM", "ASAM", "GroupDRO", "ASGDRO"], n_hparams=1)


def run_demo(output_dir: Path) -> None:
    RunFolder(output_dir).check_is_no_run()
    # The model is too small to gain from a GPU or a second thread.
    jobs = [replace(job, device="cpu") for job in expand([DEMO], History(output_dir)).jobs]
    jobs = [job for job in jobs if not RunFolder(job.output_dir).is_finished]
    launch = Launch()
    launch.locally(jobs, [Slot(threads=1, gpu=slot.gpu) for slot in slots(None, len(jobs), use_gpus=False)])
    if launch.outcomes[Outcome.FAILED]:
        raise UserError("Some of the demo's runs failed; see above. `asgdro doctor` checks the installation.")
