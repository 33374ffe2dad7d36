import json
import os
import re
from importlib.metadata import packages_distributions

import pytest

from asgdro_plugin.sweeps.sweep_file import tomllib
from tests.support import ROOT, contents, python, read_records


@pytest.fixture
def as_after_make_demo(tmp_path_factory):
    """Runs the command in processes that cannot import the dependencies which `make demo` leaves out."""
    needs = set(re.search(r"^DEMO_NEEDS := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split())
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {re.match(r"[\w-]+", line)[0] for line in dependencies}
    assert needs <= declared
    left_out = {name.replace("-", "_") for name in declared - needs}
    absent = [
        module
        for module, owners in packages_distributions().items()
        if owners[0].lower().replace("-", "_") in left_out
    ]
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    path = os.pathsep.join([str(folder), str(ROOT)])
    return lambda *words, **options: python("-m", "asgdro_plugin", *words, PYTHONPATH=path, **options)


def test_a_library_that_the_demo_left_out_is_named(as_after_make_demo, tmp_path):
    flags = ["--dataset", "ColoredDigits", "--hparams", '{"backbone": "resnet18"}', "--output_dir", tmp_path]
    finished = as_after_make_demo("train", *flags, check=False)
    assert finished.returncode == 2
    assert "which is not installed. Run `make install`" in finished.stderr


def test_demo_and_report(asgdro, as_after_make_demo, tmp_path):
    finished = as_after_make_demo("demo", "--output_dir", tmp_path)
    table = finished.stdout
    assert "difference from ERM" in table
    assert "warning" not in finished.stderr
    assert [read_records(file.parent)[0]["args"]["seed"] for file in tmp_path.glob("*/done")] == [0] * 12
    assert asgdro("report", tmp_path, "--against", "ERM").out == table
    assert asgdro("demo", "--output_dir", tmp_path).out == table
    rows = json.loads(asgdro("report", tmp_path, "--format", "json").out)
    assert {(row["selection"], row["test_env"], row["trials"]) for row in rows} == {("validation", None, 3)}
    assert all(f"{row['mean']:.1f} ± {row['stderr']:.1f}" in table for row in rows)
    worst = {row["algorithm"]: row["mean"] for row in rows if row["metric"] == "worst_group_acc"}
    assert min(worst["GroupDRO"], worst["ASGDRO"]) > max(worst["ERM"], worst["ASAM"]) + 15


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "ASGDR0"}, "Did you mean 'ASGDRO'"),
        ({"dataset": "PACKS"}, "Did you mean 'PACS'"),
        ({"hparams": '{"rh0": 1}'}, "Did you mean 'rho'"),
        ({"hparams": '{"eta": 1}'}, "Did you mean 'groupdro_eta'"),
        ({"hparams": "{rho: 1}"}, "not valid JSON"),
        ({"hparams": "[1]"}, "not a JSON object"),
        ({"hparams": '{"rho": 1, "rho": 2}'}, "two values"),
        ({"hparams": '{"rho": -0.1}'}, "rho is -0.1"),
        ({"hparams": '{"rho": NaN}'}, "finite"),
        ({"hparams": '{"rho": true}'}, "not a switch"),
        ({"hparams": '{"batch_size": 2.5}'}, "batch_size is 2.5"),
        ({"test_envs": 3}, "0 (0), 1 (15), 2 (30)"),
        ({"test_envs": -1}, "out of range"),
        ({"dataset": "ColoredDigits", "test_envs": 1}, "fixed splits"),
        ({"dataset": "PACS"}, "--data_dir is missing"),
        ({"dataset": "OfficeHome", "data_dir": "nowhere"}, "office_home/<domain>/<class>/<image>"),
        ({"steps": 0}, "--steps is 0"),
        ({"holdout_fraction": 0.0001}, "leaves none for validation"),
        ({"device": "abacus"}, "Cannot use --device"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_folder(asgdro, tmp_path, flags, message):
    flags = {"dataset": "DebugDigits", "output_dir": tmp_path / "run", **flags}
    printed = asgdro(
        "train", *(part for name, value in flags.items() for part in (f"--{name}", value)), status=2
    )
    (line,) = printed.err.splitlines()
    assert message in line
    assert (printed.out, (tmp_path / "run").exists()) == ("", False)


def test_a_folder_that_holds_another_run_is_left_alone(asgdro, tmp_path):
    command = ["train", "--dataset", "coloreddigits", "--steps", 2, "--output_dir", tmp_path]
    first = asgdro(*command).out
    before = contents(tmp_path)
    assert (
        'algorithm is "ASGDRO" there and "ERM" here' in asgdro(*command, "--algorithm", "erm", status=2).err
    )
    assert "hparams.rho is 0.2 there" in asgdro(*command, "--hparams", '{"rho": 1}', status=2).err
    assert "different run" in asgdro("demo", "--output_dir", tmp_path, status=2).err
    assert asgdro(*command, "--hparams", '{"rho": 0.2, "num_workers": 1}').out == first
    assert contents(tmp_path) == before
    (tmp_path / "run.json").unlink()  # Now it looks like a run of DomainBed's.
    assert "holds results.jsonl" in asgdro(*command, status=2).err


def test_a_hyperparameter_of_another_algorithm_is_neither_used_nor_recorded(asgdro, tmp_path):
    flags = ["--algorithm", "ERM", "--steps", 1, "--hparams", '{"rho": 1}', "--output_dir", tmp_path]
    assert "ERM does not use rho" in asgdro("train", "--dataset", "ColoredDigits", *flags).err
    assert "rho" not in json.loads((tmp_path / "results.jsonl").read_text())["hparams"]


def test_mistakes_outside_train(asgdro, tmp_path):
    assert "Did you mean 'train'" in asgdro("trian", status=2).err
    assert "no runs under" in asgdro("report", tmp_path, status=2).err
    assert "no folder" in asgdro("report", tmp_path / "missing", status=2).err
