"""A real DomainBed checkout's scripts, run as a user runs them."""

import json
import re

import pytest

from tests.support import forked, read_records

pytestmark = pytest.mark.host


def test_the_hosts_sweep_runs_asgdro_and_both_reports_agree(domainbed_dir, tmp_path, asgdro):
    flags = "--algorithms ASGDRO --datasets DebugDigits --command_launcher local --single_test_envs"
    flags += " --n_hparams 1 --n_trials 1 --steps 2 --skip_confirmation --data_dir none"
    forked(
        "-m", "domainbed.scripts.sweep", "launch", *flags.split(), "--output_dir", tmp_path, cwd=domainbed_dir
    )
    for env in range(3):  # The host's own data set needs no further proof that a sweep's jobs get the plugin.
        flags = ["--algorithm", "ASGDRO", "--dataset", "Debug28", "--steps", 2, "--test_envs", env]
        flags += ["--hparams", '{"num_workers": 0}', "--output_dir", tmp_path / str(env)]
        forked("-m", "domainbed.scripts.train", *flags, cwd=domainbed_dir)
    assert len(list(tmp_path.glob("*/done"))) == 6
    tables = forked(
        "-m", "domainbed.scripts.collect_results", "--input_dir", tmp_path, cwd=domainbed_dir
    ).stdout
    rows = json.loads(asgdro("report", tmp_path, "--format", "json").out)
    for dataset in ("DebugDigits", "Debug28"):
        line = re.search(rf"Dataset: {dataset}, .*training-domain.*\n.*\nASGDRO(.*)", tables)[1]
        ours = [row for row in rows if (row["dataset"], row["selection"]) == (dataset, "training_domain")]
        assert line.replace("+/- 0.0", "").split() == [f"{row['mean']:.1f}" for row in ours]


@pytest.mark.parametrize("algorithm", ["ERM", "GroupDRO"])
def test_the_hosts_own_runs_are_unchanged(domainbed_dir, tmp_path, algorithm):
    flags = ["--dataset", "Debug28", "--algorithm", algorithm, "--steps", "4", "--checkpoint_freq", "1"]
    flags += ["--hparams_seed", "1", "--hparams", '{"batch_size": 4}']
    for disabled in ("0", "1"):
        output = ["--output_dir", tmp_path / disabled]
        forked("-m", "domainbed.scripts.train", *flags, *output, cwd=domainbed_dir, ASGDRO_DISABLE=disabled)
    assert len(read_records(tmp_path / "0")) == 4
    assert read_records(tmp_path / "0") == read_records(tmp_path / "1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dataset", "DebugDigits", "--hparams", '{"rho": -1}'], "rho is -1"),
        (["--dataset", "DebugDigits", "--test_envs", "3"], "from 0 to 2"),
        (["--dataset", "PACS", "--data_dir", "nowhere"], "<domain>/<class>/<image>"),
    ],
)
def test_a_mistake_gets_one_message(domainbed_dir, tmp_path, flags, message):
    command = ["-m", "domainbed.scripts.train", "--algorithm", "ASGDRO", "--output_dir", tmp_path, *flags]
    finished = forked(*command, cwd=domainbed_dir, check=False)
    printed = finished.stdout + finished.stderr  # The host's script sends its errors to standard output.
    assert (finished.returncode, "Traceback" in printed, printed.count(message)) == (2, False, 1)
    assert message in (tmp_path / "err.txt").read_text()


def test_doctor_says_whether_the_host_sees_the_plugin(domainbed_dir, asgdro, monkeypatch):
    assert re.search(r"ok +DomainBed .* ASGDRO", asgdro("doctor", "--domainbed_dir", domainbed_dir).out)
    monkeypatch.setenv("ASGDRO_DISABLE", "1")
    printed = asgdro("doctor", "--domainbed_dir", domainbed_dir, status=1).out
    assert "Unset ASGDRO_DISABLE" in printed
    assert "lacks: ASAM, ASGDRO" in printed
