import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

from asgdro_plugin.runs.folder_store import FolderStore
from tests.support import assert_same_run, read_records, write_pictures

UNCHECKED = {"xrm_check": False, "smoothed_selection": False, "class_offsets": False}
"""For runs too short to show a shortcut, and so that a record names the groups that selected it."""


def shortcut_table():
    """A loud feature agrees with the class in 95% of training, and a faint one always."""
    random, size = np.random.default_rng(0), 1800
    split = np.repeat(["train", "val", "test"], [1200, 300, 300])
    label = random.integers(2, size=size)
    place = label ^ (random.random(size) < np.where(split == "train", 0.05, 0.5))
    loud = {f"loud{i}": place + random.normal(0, 0.1, size) for i in range(8)}
    faint = label + random.normal(0, 0.3, size)
    return pd.DataFrame({**loud, "faint": faint, "label": label, "group": 2 * label + place, "split": split})


@pytest.fixture
def train(asgdro, tmp_path):
    def call(frame, folder, *flags, status=0, **hparams):
        frame.to_csv(tmp_path / f"{folder}.csv", index=False)
        hparams = {"backbone": "linear", "lr": 0.05, "infer_groups": True} | hparams
        flags += (
            "--feature_columns",
            "*",
            "--hparams",
            json.dumps(hparams),
            "--output_dir",
            tmp_path / folder,
        )
        return asgdro("train", "--dataset", tmp_path / f"{folder}.csv", *flags, status=status)

    return call


def only_on(frame, *splits):
    return frame.assign(group=frame.group.where(frame.split.isin(splits)))


def selected(folder):
    return torch.load(folder / "selected.pt")


def test_with_no_group_label_it_finds_the_minority_and_beats_erm(asgdro, train, tmp_path):
    frame = shortcut_table()
    train(only_on(frame, "test"), "inferred")
    train(frame, "erm", "--algorithm", "ERM", infer_groups=False)
    record, erm = (selected(tmp_path / name)["record"] for name in ("inferred", "erm"))
    assert record["test_worst_group_acc"] > max(0.85, erm["test_worst_group_acc"] + 0.1)
    assert ("val_worst_inferred_group_acc" in record, "val_worst_group_acc" in record) == (True, False)
    found = pd.read_csv(tmp_path / "inferred" / "groups.csv")
    is_minority = frame.group.isin([1, 2])[found.example - 1].to_numpy()
    assert (set(found.split), (found.group.str.endswith("hard") == is_minority).mean() > 0.98) == (
        {"train", "val"},
        True,
    )
    assert "inferred hard" in asgdro("hessian", tmp_path / "inferred", "--split", "train").out


def test_true_training_groups_are_never_read_and_true_validation_groups_select(train, tmp_path):
    frame = shortcut_table()
    scrambled = frame.assign(group=frame.group.where(frame.split != "train", frame.index % 7))
    for name, each in {"true": frame, "scrambled": scrambled, "none": only_on(frame, "val")}.items():
        train(each, name, "--steps", 20, **UNCHECKED)
        torch.testing.assert_close(
            selected(tmp_path / name)["model"], selected(tmp_path / "true")["model"], atol=0, rtol=0
        )
        assert selected(tmp_path / name)["record"]["selection_keys"] == ["val_worst_group_acc"]
    train(frame, "blind", "--steps", 20, infer_validation_groups=True, **UNCHECKED)
    train(frame, "dfr", "--steps", 20, "--algorithm", "DFR", **UNCHECKED)
    for name in ("blind", "dfr"):
        assert selected(tmp_path / name)["record"]["selection_keys"] == ["val_worst_inferred_group_acc"]


def test_a_search_does_not_change_the_groups(train, tmp_path):
    train(shortcut_table(), "a", "--steps", 20, **UNCHECKED)
    train(
        shortcut_table(), "b", "--steps", 20, "--hparams_seed", 3, "--algorithm", "VREx", lr=0.5, **UNCHECKED
    )
    assert (tmp_path / "a" / "groups.csv").read_text() == (tmp_path / "b" / "groups.csv").read_text()


def test_a_table_without_groups_is_offered_it_and_is_labelled_in_reports(asgdro, train, tmp_path):
    frame = shortcut_table().drop(columns=["group", "split"])
    assert '"infer_groups": true' in train(frame, "run", status=2, infer_groups=False).err
    train(frame, "run", "--steps", 20)
    rows = json.loads(asgdro("report", tmp_path / "run", "--format", "json").out)
    assert [(row["variant"], row["metric"]) for row in rows] == [
        ("ASGDRO (inferred groups)", "acc"),
        ("ASGDRO (inferred groups)", "worst_inferred_group_acc"),
        ("ASGDRO (inferred groups)", "worst_class_acc"),
    ]
    assert rows[1]["worst_group_size"] > 0
    flags = ["--feature_columns", "*", "--hparams", '{"infer_groups": true}']
    assert "to be inferred" in asgdro("inspect", "--dataset", tmp_path / "run.csv", *flags).out


def test_groups_on_some_validation_rows_only_are_refused(train):
    frame = only_on(shortcut_table(), "val")
    frame.loc[1300, "group"] = None
    assert "Line 1302 of" in train(frame, "run", status=2).err


def test_it_resumes_on_the_groups_that_it_found(asgdro, train, tmp_path, monkeypatch):
    def command(folder, status=0):
        flags = ["--steps", 6, "--checkpoint_freq", 2, "--hparams", '{"infer_groups": true}']
        asgdro(
            "train", "--dataset", "ColoredDigits", *flags, "--output_dir", tmp_path / folder, status=status
        )

    def save_and_die(store, state, save=FolderStore.save):
        save(store, state)
        raise KeyboardInterrupt

    command("whole")
    with monkeypatch.context() as patched:
        patched.setattr(FolderStore, "save", save_and_die)
        command("run", status=130)
    monkeypatch.delattr("asgdro_plugin.runs.inferred_groups.Twins")
    command("run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_large_images_are_also_tried_small(asgdro, tmp_path):
    hparams = {"backbone": "small_cnn", "image_size": 128, "infer_groups": True, "batch_size": 4}
    flags = ["--dataset", write_pictures(tmp_path), "--steps", 2, "--hparams"]
    printed = asgdro("train", *flags, json.dumps(hparams), "--output_dir", tmp_path / "run").err
    assert re.findall(r"Twins(.*) flipped", printed) == ["", " at 32 px"]


def test_on_wilds_its_own_evaluator_scores(asgdro, wilds_data, tmp_path):
    hparams = {
        "backbone": "small_cnn",
        "image_size": 8,
        "infer_groups": True,
        "infer_validation_groups": True,
    }
    flags = [
        "--data_dir",
        wilds_data,
        "--steps",
        2,
        "--hparams",
        json.dumps(hparams),
        "--output_dir",
        tmp_path,
    ]
    asgdro("train", "--dataset", "waterbirds", *flags)
    assert read_records(tmp_path)[-1].keys() >= {"test_acc_wg", "val_worst_inferred_group_acc"}
    assert "Remove infer_groups" in asgdro("train", "--dataset", "PACS", *flags, status=2).err
