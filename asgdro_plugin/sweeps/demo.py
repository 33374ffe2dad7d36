"""A small sweep on embedded data: four methods and three trials, offline."""

from pathlib import Path

from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.sweeps.control import Launch
from asgdro_plugin.sweeps.expansion import expand
from asgdro_plugin.sweeps.experiment import Experiment
from asgdro_plugin.sweeps.slots import Slot, slots
from asgdro_plugin.sweeps.stored_jobs import StoredJobs
from asgdro_plugin.sweeps.worker import Outcome

DEMO = Experiment(
    datasets=["ColoredDigits"],
    algorithms=["ERM", "ASAM", "GroupDRO", "ASGDRO"],
    variant=[],  # With this key a trial's rows share their seed, so that they can be compared in pairs.
    n_hparams=1,
    device="cpu",  # The model is too small to gain from a GPU or a second thread.
)


def run_demo(output_dir: Path) -> None:
    RunFolder(output_dir).check_is_no_run()
    jobs = expand([DEMO], StoredJobs(output_dir)).jobs
    jobs = [job for job in jobs if not RunFolder(job.folder).is_finished]
    launch = Launch()
    launch.locally(jobs, [Slot(threads=1, gpu=slot.gpu) for slot in slots(None, len(jobs), device="cpu")])
    if launch.outcomes[Outcome.FAILED]:
        raise UserError("Some of the demo's runs failed; see above. `asgdro doctor` checks the installation.")
