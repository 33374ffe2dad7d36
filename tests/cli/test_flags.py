"""How words become flags, and how a sweep passes its flags on."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from asgdro_plugin.api.calling import as_flags
from asgdro_plugin.cli import evaluate, hessian, report, sweep, train
from asgdro_plugin.cli.parser import Parser
from asgdro_plugin.config.flags import Job
from asgdro_plugin.errors import UserError
from asgdro_plugin.sweeps.experiment import Experiment
from tests.cli.test_help import parsers
from tests.support import ROOT

TRAIN = "train --dataset ColoredDigits --output_dir run"


def parsed(command, line):
    return Parser("asgdro", command).options_from(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--trial-seed 3 --skip-model-save", {"trial_seed": 3, "skip_model_save": True}),
        ("--steps=3 --data-dir=a-b", {"steps": 3, "data_dir": Path("a-b")}),
        ("--test_envs --seed 1", {"test_envs": (), "seed": 1}),
        ("--test_envs=1 2", {"test_envs": (1, 2)}),
        ("--variant=--a-b --groupby=-c", {"variant": "--a-b", "groupby": ("-c",)}),
        ("--steps None --test_envs None", {}),
        ("""--hparams '{"a": "b=c"}'""", {"hparams": '{"a": "b=c"}'}),
    ],
)
def test_the_spellings_of_a_flag(line, expected):
    job = parsed(train.main, f"--dataset a --output_dir b {line}")
    assert job == Job(dataset="a", output_dir=Path("b"), **expected)


def test_positional_values_may_follow_flags():
    assert parsed(sweep.launch, "--datasets a b --n_trials 1 f.toml").file == Path("f.toml")
    assert parsed(hessian.main, "--k 1 a b").runs == (Path("a"), Path("b"))
    assert parsed(evaluate.main, "a --split test b").data == "b"
    assert parsed(report.main, "-- --a-b").dir == Path("--a-b")


def test_every_command_line_in_the_manual_parses():
    commands = {parser.prog: parser for parser in parsers()}
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    parts = re.split(r"\n| && | > | \| |; ", text.replace("\\\n", " "))
    lines = [line for line in parts if "--help" not in line]
    count = 0
    for program, parser in commands.items():
        for line in lines:
            if line.startswith(f"{program} "):
                parser.options_from(shlex.split(line.removeprefix(program), comments=True))
                count += 1
    assert count > 20


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{TRAIN} --label_column a --label_column b", "--label_column is given twice. Keep one."),
        (f"{TRAIN} --trial_seed 0 --trial-seed=0", "--trial_seed is given twice"),
        (f"{TRAIN} --download --download", "--download is given twice"),
        (f"{TRAIN} --groupby a --groupby b", "Put all its values after one"),
        ("sweep launch --datasets a --datasets b", "--datasets is given twice"),
        ("wilds run_expt --rho 1 --rho 2", "--rho is given twice"),
        ("train --datset a", "Did you mean --dataset?"),
        ("train -dataset a", "Did you mean --dataset?"),
        ("train --dataset a --output b", "Did you mean --output_dir?"),
        ("train --dataset a", "required: --output_dir"),
        (f"{TRAIN} --steps", "--steps: expected one argument"),
        (f"{TRAIN} --steps 1.5", "--steps is '1.5'. Give a whole number."),
        (f"{TRAIN} --download True", "'True' belongs to no flag"),
        ("report a --format jsn", "Did you mean 'json'?"),
        ("hessian", "required: RUNS"),
    ],
)
def test_a_mistake_in_the_flags_gets_one_message(asgdro, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    printed = asgdro(*line.split(), status=2)
    (error,) = printed.err.splitlines()
    assert message in error
    assert (printed.out, list(tmp_path.iterdir())) == ("", [])


def test_keywords_follow_the_declarations():
    job = as_flags(Job, {"dataset": "a", "output_dir": "b", "test_envs": 1, "groupby": "site"})
    assert (job.test_envs, job.groupby) == ((1,), ("site",))
    with pytest.raises(UserError, match="Did you mean 'steps'"):
        as_flags(Job, {"step": 1})


def test_an_experiment_gives_its_jobs_the_defaults_of_train():
    flags = Experiment(datasets="a").job_flags()
    assert flags == {field.name: field.default for field in fields(Job) if field.name in flags}


def dry_run(asgdro, folder, settings, *flags, status=0):
    (folder / "s.toml").write_text(f"n_hparams = 1\nn_trials = 2\n{settings}")
    launch = ["sweep", "launch", folder / "s.toml", "--output_dir", folder / "out", "--dry_run"]
    return asgdro(*launch, *flags, status=status)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_sweep_passes_on_its_device_and_fold(asgdro, tmp_path, in_file):
    settings = 'device = "cpu"\nfold = "B"' if in_file else ""
    flags = [] if in_file else ["--device", "cpu", "--fold", "B"]
    lines = dry_run(asgdro, tmp_path, settings, "--datasets", "poverty", *flags).out.splitlines()
    jobs = [parsed(train.main, line.removeprefix("asgdro train")) for line in lines]
    assert [(job.device, job.fold) for job in jobs] == [("cpu", "B")] * 2
    refused = dry_run(asgdro, tmp_path, settings, "--datasets", "ColoredDigits", *flags, status=2)
    assert "ColoredDigits has no folds" in refused.err


def test_another_fold_is_another_job_and_another_device_is_not(asgdro, tmp_path):
    def folders(*flags):
        lines = dry_run(asgdro, tmp_path, 'datasets = "poverty"', *flags).out.splitlines()
        return {parsed(train.main, line.removeprefix("asgdro train")).output_dir for line in lines}

    assert folders("--fold", "B").isdisjoint(folders("--fold", "C") | folders())
    assert folders("--fold", "B", "--device", "cpu") == folders("--fold", "B")


def test_a_flag_at_its_default_still_overrides_the_file(asgdro, tmp_path):
    settings = 'datasets = "DebugDigits"\nholdout_fraction = 0.3'
    assert "--holdout_fraction 0.3" in dry_run(asgdro, tmp_path, settings).out
    assert "--holdout_fraction" not in dry_run(asgdro, tmp_path, settings, "--holdout_fraction", 0.2).out
