import csv
import io
import json

import numpy as np
import pytest
import torch

from asgdro_plugin import evaluate, train
from tests.api.support import QUICK, people
from tests.support import FIXTURES, write_domains, write_image


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    people().to_csv(folder / "old.csv", index=False)
    train(folder / "old.csv", "ASGDRO", folder / "run", feature_columns="*", **QUICK)
    return folder / "run"


@pytest.fixture
def scored(asgdro, run, tmp_path):
    def call(frame, *flags, status=0):
        frame.to_csv(tmp_path / "new.csv", index=False)
        printed = asgdro("evaluate", run, tmp_path / "new.csv", "--format", "json", *flags, status=status)
        return printed.err if status else json.loads(printed.out) | {"warnings": printed.err}

    return call


def test_it_agrees_with_predict_on_new_groups_and_any_columns(asgdro, scored, run, tmp_path):
    new = people(90, seed=1).assign(site=["north", "=east", "south"] * 30, month=[1, 2] * 45)
    found = scored(new)
    rows = list(csv.DictReader(io.StringIO(asgdro("predict", run, tmp_path / "new.csv").out)))
    assert list(rows[0]) == [
        "row",
        "prediction",
        "p_no",
        "p_yes",
        "line",
        "label",
        "site",
        "calibrated_no",
        "calibrated_yes",
    ]
    assert [row["site"] for row in rows[:2]] == ["north", "'=east"]
    hits = new.assign(hit=[row["prediction"] == row["label"] for row in rows])
    by_group = hits.groupby("label = " + new.label + ", site = " + new.site).hit
    assert (found["group_accs"], found["counts"]) == (by_group.mean().to_dict(), by_group.size().to_dict())
    assert (found["acc"], found["worst_group_acc"]) == (hits.hit.mean(), by_group.mean().min())
    assert found["new_groups"] == ["label = no, site = =east", "label = yes, site = =east"]
    assert "site = =east (not in training)" in asgdro("evaluate", run, tmp_path / "new.csv").out
    by_month = scored(new, "--groupby", "Month")
    assert (by_month["group_accs"], by_month["new_groups"]) == (
        hits.groupby(new.month.astype(str)).hit.mean().to_dict(),
        [],
    )
    assert evaluate(run, new).to_frame().acc.to_dict() == found["group_accs"]


def test_the_runs_own_test_split_gives_its_recorded_scores_and_probabilities(asgdro, run):
    saved, old = torch.load(run / "selected.pt"), run.parent / "old.csv"
    assert evaluate(run, old, split="test").group_accs == saved["record"]["test_group_accs"]
    assert "inflate" in asgdro("evaluate", run, old, "--include_training_rows").err
    stored, rows = (
        torch.load(run / "predictions.pt"),
        list(csv.DictReader(io.StringIO(asgdro("predict", run, old).out))),
    )
    expected = [float(rows[i]["p_yes"]) for i in stored["answers"]["test"]["rows"]]
    assert stored["probabilities"]["test"][:, 1].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("hparams", "splits"),
    [({"score_selection_only": True}, {"val", "test"}), ({"max_probabilities": 800}, {"test"})],
)
def test_which_probabilities_are_stored(tmp_path, hparams, splits):
    train("ColoredDigits", "ERM", tmp_path, hparams | {"lr": 0.3}, steps=4, checkpoint_freq=1)
    stored = torch.load(tmp_path / "predictions.pt")
    assert stored["probabilities"].keys() == splits
    assert torch.equal(stored["probabilities"]["test"].argmax(1), stored["predictions"]["test"])


def test_unknown_classes_and_gaps(scored):
    new = people(20, seed=1)
    clean = scored(new[3:])
    new.loc[:2, "label"] = ["Yes", "maybe", "maybe"]
    assert "no class 'Yes'; 'maybe', only: no; yes. Line 2 of" in scored(new, status=2)
    assert scored(new, "--allow_unknown_classes")["acc"] == pytest.approx(clean["acc"] * 17 / 20)
    new.loc[:2, "label"] = ["", "?", "-1"]
    found = scored(new)
    assert (found["counts"], "3 example(s) have no label" in found["warnings"]) == (clean["counts"], True)
    assert "classes stand in" in scored(new.drop(columns="site"))["warnings"]
    assert "may be one" in scored(new.assign(site="South."))["warnings"]
    assert "no column 'label'" in scored(new.drop(columns="label"), status=2)
    assert "Did you mean 'site'" in scored(new, "--groupby", "sight", status=2)
    assert "no split test" in scored(new, "--split", "test", status=2)
    assert sum(scored(new.assign(split=["train", "Test"] * 10), "--split", "test")["counts"].values()) == 9


def test_classes_go_by_name_when_the_data_lacks_some(tmp_path):
    frame = people().assign(label=lambda rows: (rows.label == "yes") + 9)
    model = train(frame, "ERM", tmp_path, **QUICK)
    only = frame[frame.label == 10].astype({"label": float})
    assert evaluate(model, only).group_accs.items() <= evaluate(model, frame).group_accs.items()


def test_folders_arrays_and_named_data(asgdro, tmp_path):
    write_domains(tmp_path / "old", ["day", "dusk"])
    write_domains(tmp_path / "new", ["day", "night"], per_class=2)
    small = {"backbone": "small_cnn", "image_size": 8, "lr": 0.01}
    found = evaluate(train(tmp_path / "old", "ERM", tmp_path / "images", small, steps=30), tmp_path / "new")
    assert (found.counts, found.acc) == ({"day": 4, "night": 4}, 1)

    arrays = {
        "features": np.eye(4)[np.arange(40) % 4],
        "label": np.arange(40) % 2,
        "group": np.arange(40) // 20,
    }
    np.savez(tmp_path / "a.npz", **arrays, camera=np.arange(40) % 4)
    model = train(tmp_path / "a.npz", "ERM", tmp_path / "arrays", steps=30)
    assert evaluate(model, tmp_path / "a.npz", groupby="camera").counts == dict.fromkeys("0123", 10)
    assert asgdro("predict", tmp_path / "arrays", tmp_path / "a.npz").out.splitlines()[-1].count(',"1","1",')
    np.savez(tmp_path / "b.npz", features=arrays["features"], label=[0])
    assert "No label or group is kept" in asgdro("predict", tmp_path / "arrays", tmp_path / "b.npz").err

    model = train("ColoredDigits", "ERM", tmp_path / "digits", steps=5)
    record = torch.load(tmp_path / "digits" / "selected.pt")["record"]
    assert evaluate(model, "ColoredDigits").group_accs == record["test_group_accs"]


def test_a_model_of_format_1_is_scored(tmp_path):
    for name in ("0-4", "5-9"):
        write_image(tmp_path / name / "a.png", 100)
    assert (
        evaluate(FIXTURES / "format_1" / "unfinished_run", tmp_path).acc == 0.5
    )  # One picture, under both labels


def test_the_runs_layout_and_its_splits_hold_for_a_folder_and_for_a_dataframe(tmp_path, capsys):
    for i in range(40):
        write_image(tmp_path / "data" / str(i % 2) / str(i // 20) / f"{i}.png", [50, 200][i % 2], size=8)
    small = {"backbone": "small_cnn", "image_size": 8, "lr": 0.01}
    model = train(tmp_path / "data", "ERM", tmp_path / "images", small, layout="class/group", steps=20)
    assert evaluate(model, tmp_path / "data").acc == 1
    assert evaluate(model, tmp_path / "data", split="test").counts == {"0": 16}

    model = train(people(), "ERM", tmp_path / "frame", **QUICK)
    record = torch.load(tmp_path / "frame" / "selected.pt")["record"]
    assert evaluate(model, people(), split="val").group_accs == record["val_group_accs"]
    for seed, is_warned in [(0, True), (1, False)]:
        capsys.readouterr()
        evaluate(model, people(seed=seed))
        assert ("trained on" in capsys.readouterr().err) == is_warned
