import os
import signal

import pytest
import submitit

from asgdro_plugin.launch.slurm import Command
from asgdro_plugin.launch.worker import job_command
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.training.job import Job
from tests.support import assert_same_run, forked, run, wait_until

LONG = ["--dataset", "ColoredDigits", "--steps", 150]


def test_submitit_requeues_a_preempted_job_and_it_resumes(asgdro, tmp_path):
    folder = RunFolder(tmp_path / "a job's <folder>")
    executor = submitit.LocalExecutor(tmp_path / "logs")
    executor.update_parameters(timeout_min=10)
    handle = executor.submit(
        Command(job_command(Job(dataset="ColoredDigits", steps=150, output_dir=folder.path)))
    )
    try:
        wait_until(folder.last_checkpoint.exists)
        os.kill(
            int(run(["pgrep", "-P", handle.job_id]).stdout), signal.SIGUSR2
        )  # The task, under its controller.
        wait_until(lambda: folder.is_done)
        assert handle.result() == 0
    finally:
        handle.cancel(check=False)
    assert "resuming at step" in folder.log.read_text()
    asgdro("train", *LONG, "--output_dir", tmp_path / "whole")
    assert_same_run(folder.path, tmp_path / "whole")


def test_without_slurm_the_remedy_is_named(asgdro, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    flags = ["--datasets", "ColoredDigits", "--output_dir", tmp_path, "--command_launcher", "slurm"]
    assert "no sbatch here" in asgdro("sweep", "launch", *flags, status=2).err


@pytest.mark.slurm
def test_an_array_with_a_preemption_and_a_failure(asgdro, tmp_path):
    sweep = ["--datasets", "ColoredDigits", "--n_trials", 1, "--steps", 400, "--output_dir", tmp_path / "a b"]
    launch = ["sweep", "launch", *sweep, "--command_launcher", "slurm", "--slurm", '{"time": 30}']
    asgdro(*launch, "--grid", '{"lr": [0.001, 0.002]}', "--detach")
    assert "Running 0." in asgdro(*launch, "--grid", '{"lr": [0.001, 0.002]}').err
    wait_until(lambda: list(tmp_path.glob("*/*/last.pt")))
    folder = RunFolder(next(tmp_path.glob("*/*/last.pt")).parent)
    run(["scancel", "--signal", "USR2", folder.slurm_id])
    wait_until(lambda: "with a checkpoint" in folder.log.read_text())
    wait_until(
        lambda: (
            not run(["scontrol", "update", f"job={folder.slurm_id}", "StartTime=now"], check=False).returncode
        )
    )
    wait_until(lambda: len(list(tmp_path.glob("*/*/done"))) == 2, seconds=400)
    assert "resuming at step" in folder.log.read_text()
    printed = asgdro(*launch, "--grid", '{"lr": [0.001, 1e30]}', status=1)
    assert ("diverged" in printed.err, printed.out) == (True, "2 jobs: 1 done, 1 failed\n")


@pytest.mark.slurm
@pytest.mark.host
def test_domainbeds_sweep_script_on_slurm(domainbed_dir, tmp_path):
    flags = "--algorithms ASGDRO --datasets DebugDigits --command_launcher slurm --single_test_envs --steps 2"
    flags += " --n_hparams 1 --n_trials 1 --skip_confirmation --data_dir none"
    arguments = ["-m", "domainbed.scripts.sweep", "launch", *flags.split(), "--hparams", '{"rho": 0.5}']
    forked(*arguments, "--output_dir", tmp_path, cwd=domainbed_dir, ASGDRO_SLURM='{"time": 30}')
    assert len(list(tmp_path.glob("*/done"))) == 3


@pytest.mark.host
def test_the_host_knows_the_launcher(domainbed_dir):
    code = "from domainbed.command_launchers import REGISTRY; print(*REGISTRY)"
    assert forked("-c", code, cwd=domainbed_dir).stdout.split() == ["local", "dummy", "multi_gpu", "slurm"]
