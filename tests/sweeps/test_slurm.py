import datetime
import json
import os
import signal
from types import SimpleNamespace

import pytest
import submitit
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission

from asgdro_plugin.config.flags import Job
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.sweeps import domainbed_slurm
from asgdro_plugin.sweeps.slurm import Command, submit
from asgdro_plugin.sweeps.worker import job_command
from tests.support import assert_same_run, forked, run, wait_until

LONG = ["--dataset", "ColoredDigits", "--steps", 150]


def test_submitit_requeues_a_preempted_job_and_it_resumes(asgdro, tmp_path):
    folder = RunFolder(tmp_path / "a job's <folder>")
    executor = submitit.LocalExecutor(tmp_path / "logs")
    executor.update_parameters(timeout_min=10)
    handle = executor.submit(
        Command(job_command(plan(Job(dataset="ColoredDigits", steps=150, output_dir=folder.path)).config))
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


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A Slurm whose partition "gpu" has GPUs. It takes one job, and leaves running it to the test."""
    programs = {
        "sbatch": f'cp "$1" "{tmp_path}/script"; echo Submitted batch job 7',
        "srun": "",
        "squeue": "",
    }
    cpu, gpu = 'echo "cpu* (null)"', 'echo "gpu gpu:a100:4"'
    programs["sinfo"] = f'case "$*" in *"partition gpu") {gpu};; *partition*) {cpu};; *) {cpu}; {gpu};; esac'
    (tmp_path / "bin").mkdir()
    for name, body in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def queued(options=None):
        if options is not None:
            list(submit([Command(["true"])], tmp_path / "logs", options))
        lines = [
            line for line in (tmp_path / "script").read_text().splitlines() if line.startswith("#SBATCH")
        ]
        flags = dict(line.removeprefix("#SBATCH --").partition("=")[::2] for line in lines)
        assert len(flags) == len(lines)
        return SimpleNamespace(flags=flags, job=DelayedSubmission.load(*tmp_path.rglob("7_submitted.pkl")))

    return queued


TIMES = [(240, 240), ("240", 240), (90.5, 91), ("90:30", 91), ("04:00:00", 240), ("100:00:00", 6000)]
TIMES += [("2-12", 3600), ("1-0:30", 1470), ("1-02:03:04", 1564), ("UNLIMITED", 0), (0, 0)]
TIMES += [(datetime.time(4), 240)]  # As TOML reads 04:00:00 without quotes


@pytest.mark.parametrize(("time", "minutes"), TIMES)
def test_every_form_of_time_lets_submitit_tell_a_time_out(cluster, time, minutes):
    queued = cluster({"time": time})
    assert queued.flags["time"] == str(minutes)
    handler = SignalHandler(None, None, queued.job)
    assert handler.has_timed_out() == (minutes == 0)
    handler._start_time -= 60 * minutes - 90
    assert handler.has_timed_out() or not minutes


@pytest.mark.parametrize(
    "options", [{"-t": "1-0"}, {"time": 5, "additional_parameters": {"time": "24:00:00"}}]
)
def test_time_under_another_name_reaches_submitit(cluster, options):
    queued = cluster(options)
    assert (queued.flags["time"], queued.job._timeout_min) == ("1440", 1440)


def test_sbatchs_own_spellings(cluster):
    given = {
        "cpus-per-task": 8,
        "--job-name": "a",
        "A": "007",
        "reservation": "r",
        "nodes": "1",
        "hold": True,
    }
    flags = cluster({**given, "exclusive": False, "additional_parameters": {"open-mode": "truncate"}}).flags
    expected = {"cpus-per-task": "8", "job-name": "a", "account": "007", "reservation": "r", "nodes": "1"}
    assert flags.items() >= {**expected, "hold": "", "requeue": "", "open-mode": "truncate"}.items()
    assert "exclusive" not in flags


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "4h"}, "time is '4h'.*HH:MM:SS"),
        ({"time": None}, "time is None"),
        ({"partiton": "a"}, "Did you mean 'partition'"),
        ({"-o": "log"}, "needs Slurm's output as it is"),
        ({"nodes": "1-2"}, "whole number"),
        ({"additional_parameters": "--hold"}, "Give an object"),
    ],
)
def test_mistakes_in_the_options(cluster, options, message):
    with pytest.raises(UserError, match=message):
        cluster(options)


@pytest.mark.parametrize(
    ("options", "flags", "needs_gpu"),
    [
        ({}, {}, False),
        ({"p": "gpu"}, {"gpus-per-node": "1", "cpus-per-task": "4"}, True),
        ({"time": 5}, {}, False),  # The default partition has no GPU, though another has.
        ({"p": "gpu", "gpus_per_node": 0}, {"gpus-per-node": "0"}, False),
        ({"p": "gpu", "gres": "gpu:a100:0"}, {}, False),
        ({"p": "gpu", "gres": "scratch:9", "c": 2}, {"gpus-per-node": "1", "cpus-per-task": "2"}, True),
        ({"p": "gpu", "mem-per-gpu": "9G", "c": 2}, {"gpus-per-node": "1", "cpus-per-task": "2"}, True),
        ({"p": "gpu", "gpus": "a100:1"}, {"gpus": "a100:1"}, True),
        ({"p": "gpu", "additional_parameters": {"gres": "scratch:9,gpu"}}, {}, True),
    ],
)
def test_a_job_needs_a_gpu_when_it_asks_for_one(cluster, options, flags, needs_gpu):
    queued = cluster(options)
    assert {name: value for name, value in queued.flags.items() if name[1:].startswith("pus")} == flags
    assert ("ASGDRO_NEEDS_GPU" in queued.job.function.environment) == needs_gpu


def test_a_job_that_cannot_use_its_gpu_fails_before_it_trains(asgdro, cluster, tmp_path):
    sweep = [
        "--datasets",
        "ColoredDigits",
        "--n_trials",
        1,
        "--n_hparams",
        1,
        "--output_dir",
        tmp_path / "out",
    ]
    asgdro("sweep", "launch", *sweep, "--command_launcher", "slurm", "--slurm", '{"p": "gpu"}', "--detach")
    command = cluster().job.function
    assert forked(*command.arguments[1:], check=False, **command.environment).returncode == 1
    (log,) = tmp_path.glob("out/*/train.log")
    assert ("cannot use cuda" in log.read_text(), "steps on" in log.read_text()) == (True, False)


@pytest.mark.parametrize("partition", ["gpu", "cpu"])
def test_domainbeds_script_starts_only_with_the_gpu_that_it_asked_for(
    cluster, tmp_path, monkeypatch, partition
):
    monkeypatch.setenv("ASGDRO_SLURM", json.dumps({"partition": partition}))
    monkeypatch.setattr("asgdro_plugin.sweeps.slurm.as_they_end", lambda ids: [])
    domainbed_slurm.slurm_launcher([f"python -c 'print(42)' --output_dir {tmp_path}/out/a"])
    command = cluster().job.function
    ended = forked(*command.arguments[1:], check=False, **command.environment)
    expected = (1, "", True) if partition == "gpu" else (0, "42\n", False)
    assert (ended.returncode, ended.stdout, "cannot use cuda" in ended.stderr) == expected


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
