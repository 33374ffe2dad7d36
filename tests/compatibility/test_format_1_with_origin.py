"""What commit 6ca5fe2 computed and stored, against this release."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from asgdro_plugin import RobustClassifier, load_run
from tests.compatibility.samples import (
    EXPECTED,
    PLAIN,
    SAMPLES,
    assert_same_predictions,
    assert_same_records,
    assert_same_report,
)
from tests.compatibility.seeded_runs import CASES, records_of, write_fixed_clip
from tests.support import LISTING, contents, read_only_copy, read_records

COMMANDS = EXPECTED["commands"]
KEPT = "keeps the defaults that it began with for: class_offsets, groups_by_class, "


@pytest.fixture(scope="module")
def fixed_clip(tmp_path_factory):
    return write_fixed_clip(tmp_path_factory.mktemp("fixed_clip"))


@pytest.fixture
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    return tmp_path / "samples"


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_the_released_records(case, tmp_path, fixed_clip):
    released = json.loads((SAMPLES / "seeded_records.json").read_text())[case]
    found = records_of(case, tmp_path, fixed_clip)
    assert_same_records(found, released)
    assert found[0].keys() == released[0].keys()
    found[0]["args"]["hparams"] = found[0]["args"]["hparams"].replace(', "xrm_check": false', "")
    for part in ("args", "hparams"):
        assert released[0][part].items() <= found[0][part].items()


def test_a_seeded_classifier_gives_the_released_answers():
    """The release was given the rows in the order that a fit now puts them in."""
    rows = pd.read_csv(SAMPLES / "data" / "rows.csv")
    inputs, plain = (
        rows[["x", "z"]].to_numpy(),
        {"groups_by_class": False, "min_group_size": 1, "validation_fraction": 0},
    )
    classifier = RobustClassifier(hidden_width=4, epochs=5, batch_size=16, random_state=0, **plain)
    classifier.fit(inputs, rows.label, groups=rows.group)
    np.testing.assert_allclose(classifier.predict_proba(inputs[:8]), EXPECTED["classifier"], atol=1e-5)


def test_the_samples_open_from_a_folder_that_is_only_for_reading(asgdro, tmp_path, monkeypatch):
    with read_only_copy(SAMPLES, tmp_path / "samples") as stored:
        monkeypatch.chdir(stored)
        for name in EXPECTED["predictions"]:
            data = COMMANDS[name][1]
            assert_same_predictions(asgdro("predict", f"runs/{name}", data).out, name)
            scores = json.loads(
                asgdro("evaluate", f"runs/{name}", data, "--split", "test", "--format", "json").out
            )
            selected = max(EXPECTED["records"][name], key=lambda record: record["val_worst_group_acc"])
            assert scores["acc"] == pytest.approx(selected["test_acc"])
        assert load_run("runs/cut_before_a_record", "last").run.step == 0
        report = asgdro("report", "sweep", "--against", "balanced ERM", "--format", "json")
        assert_same_report(report.out, EXPECTED["report"])
        assert asgdro("sweep", "status", "sweep.toml").out == "12 jobs: 12 done\n"
        assert asgdro("sweep", "launch", "sweep.toml", LISTING).out == ""


@pytest.mark.parametrize("name", COMMANDS)
def test_a_copy_of_a_run_resumes(asgdro, samples, name):
    folder = samples / "runs" / name
    before = contents(folder)
    printed = asgdro("train", *COMMANDS[name], "--output_dir", folder).err
    assert KEPT in printed
    assert ("resuming at step" if name.startswith("cut") else "finished already") in printed
    assert_same_records(read_records(folder), EXPECTED["records"][name])
    assert (folder / "run.json").read_bytes() == before[folder / "run.json"]
    assert "finished already" in asgdro("train", *COMMANDS[name], "--output_dir", folder).err


@pytest.mark.parametrize("name", ["cut_short", "cut_before_a_record"])
def test_a_stored_run_is_not_resumed_without_what_it_was_asked(asgdro, samples, name):
    printed = asgdro("train", *COMMANDS[name][:-2], "--output_dir", f"runs/{name}", status=2).err
    assert "hparams.hidden_width is 4 there and 128 here" in printed


def test_an_old_trial_and_a_new_one_share_a_row(asgdro, samples):
    shutil.copytree("runs/table", "both/old")
    hparams = json.dumps(json.loads(COMMANDS["table"][-1]) | PLAIN)
    asgdro("train", *COMMANDS["table"][:-1], hparams, "--trial_seed", 1, "--output_dir", "both/new")
    printed = asgdro("report", "both", "--format", "json")
    assert ({row["trials"] for row in json.loads(printed.out)}, printed.err) == ({2}, "")


def test_a_copy_of_the_sweep_goes_on(asgdro, samples):
    before = contents(samples / "sweep")
    printed = asgdro("sweep", "launch", "sweep.toml", "--n_fresh_trials", 3, "--workers", 1)
    assert printed.err.startswith("14 jobs: 12 done, 2 not started")
    assert before.items() <= contents(samples / "sweep").items()
    report = asgdro("report", "sweep", "--format", "json").out
    assert_same_report(report, EXPECTED["report with a third fresh trial"])
    cohort = json.loads(next((samples / "sweep").glob("*flat*trial0/results.jsonl")).open().readline())[
        "args"
    ]
    more = asgdro("sweep", "launch", "sweep.toml", "--n_hparams", 5, "--algorithms", "flat", LISTING).out
    assert f"--prune {cohort['prune']}" in more


def test_a_version_of_the_defaults_is_translated_in_a_sweep_alone(asgdro, samples):
    flags = ["--hparams", '{"defaults_version": 1}', "--output_dir", "new"]
    command = ["sweep", "launch", "--datasets", "data/pictures.csv", "--n_hparams", 1, "--n_trials", 1]
    printed = asgdro(*command, *flags, LISTING).out
    assert '"backbone": "resnet18.a1_in1k"' in printed
    assert '"backbone_preprocessing": false' in printed
    assert "defaults_version" not in printed
    assert "Unknown hyperparameter" in asgdro("train", "--dataset", "data/pictures.csv", *flags, status=2).err


def test_a_job_that_saved_nothing_sets_no_default_for_its_sweep(asgdro, samples):
    fresh = [
        run.parent
        for run in samples.glob("sweep/*/results.jsonl")
        if '"fresh_trial": true' in run.read_text()
    ]
    for folder in fresh:
        for file in set(folder.iterdir()) - {folder / "run.json"}:
            file.unlink()
        folder.rename(folder.with_name(f"0{folder.name}"))  # It is read first.
    printed = asgdro("sweep", "launch", "sweep.toml", LISTING).err
    assert printed.startswith(f"12 jobs: {12 - len(fresh)} done, {len(fresh)} incomplete")
    assert KEPT in printed
