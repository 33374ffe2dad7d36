"""From a user's data to predictions."""

import csv
import io
import json
import re
import shutil

import pytest
import torch
from PIL import Image

from asgdro_plugin import load_run
from tests.datasets.wilds.layouts import NOUNS
from tests.support import FIXTURES, inspect, read_records, write_domains, write_image

SMALL = {"backbone": "small_cnn", "image_size": 8, "lr": 0.01, "batch_size": 8}
CLASSES = ["-1", "=dark()"]


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def table(tmp_path):
    rows = [["File", "label", "group"]]
    for i in range(40):
        write_image(tmp_path / "data" / "img" / f"{i}.PNG", [200, 50][i % 2])
        rows.append([f"img\\{i}.PNG", CLASSES[i % 2], ["north", "south"][i // 20]])
    return write_table(tmp_path / "data" / "all.csv", rows)


@pytest.fixture
def train(asgdro, tmp_path):
    def call(dataset, *flags, status=0, **hparams):
        flags += ("--steps", 60, "--hparams", json.dumps(hparams or SMALL), "--output_dir", tmp_path / "run")
        return asgdro("train", "--dataset", dataset, *flags, status=status)

    return call


@pytest.mark.parametrize("algorithm", ["ASGDRO", "LISA", "DPLCLIP"])
def test_table_of_images(train, asgdro, table, tmp_path, tiny_clip, algorithm):
    hparams = {"clip_backbone": tiny_clip, "batch_size": 8} if algorithm == "DPLCLIP" else SMALL
    train(table, "--path_column", "file", "--algorithm", algorithm, **hparams)
    splits = parsed((tmp_path / "run" / "split.csv").read_text())
    predictions = parsed(asgdro("predict", tmp_path / "run", table).out)
    saved = torch.load(tmp_path / "run" / "selected.pt")
    tested = [
        row["prediction"] for row, split in zip(predictions, splits, strict=True) if split["split"] == "test"
    ]
    assert tested == [["-1", "'=dark()"][label] for label in saved["predictions"]["test"]]
    titles = [
        "path",
        "prediction",
        "p_-1",
        "p_=dark()",
        "line",
        "label",
        "group",
        "calibrated_-1",
        "calibrated_=dark()",
    ]
    assert (len(tested), splits[0]["line"], list(predictions[0])) == (8, "2", titles)
    assert algorithm == "DPLCLIP" or saved["record"]["test_worst_group_acc"] == 1

    model, file = load_run(tmp_path / "run"), table.parent / "img" / "0.PNG"
    probability = model(model.preprocess([Image.open(file), file])).softmax(1)[:, 0]
    assert (model.class_names, model.training) == (CLASSES, False)
    for source in (file, file.parent):
        first = parsed(asgdro("predict", tmp_path / "run", source).out)[0]
        assert [float(first["p_-1"])] * 2 == pytest.approx(probability.tolist(), abs=1e-4)


@pytest.mark.parametrize("algorithm", ["ASGDRO", "LISA"])
def test_table_of_texts(train, asgdro, wilds_data, tmp_path, algorithm):
    rows = [
        [f"the {noun} is {word}", word, i % 2] for i, noun in enumerate(NOUNS) for word in ("awful", "good")
    ]
    table = write_table(tmp_path / "texts.csv", [["text", "label", "group"], *rows])
    train(
        table,
        "--algorithm",
        algorithm,
        "--groupby",
        "group",
        backbone=str(wilds_data / "text_model"),
        lr=0.005,
        epochs=1,
        rho=0.05,
    )
    new = write_table(tmp_path / "new.csv", [["Text"], ["=game is awful"], ["@book is good"]])
    asgdro("predict", tmp_path / "run", new, "--output", tmp_path / "out.csv", "--checkpoint", "last")
    predictions = [(row["text"], row["prediction"]) for row in parsed((tmp_path / "out.csv").read_text())]
    assert predictions == [("'=game is awful", "awful"), ("'@book is good", "good")]
    assert "Nothing was changed" in asgdro("predict", tmp_path / "run", new, "--output", new, status=2).err
    assert "classifies text" in asgdro("predict", tmp_path / "run", tmp_path, status=2).err


def test_a_folder_in_train_sweep_and_inspect(train, asgdro, tmp_path):
    root = tmp_path / "my <photos>"
    write_domains(root, ["day", "dusk", "night"])
    for hidden in (".ipynb_checkpoints/dog/a.png", "day/.ipynb_checkpoints/a.png"):
        write_image(root / hidden, 0)
    found = inspect(asgdro, root, "--test_envs", 2)
    assert (found["classes"], found["groups"]) == (["dog", "house"], ["day", "dusk", "night"])
    assert {split: list(counts.values()) for split, counts in found["counts"].items()} == {
        "train": [8, 8, 0],
        "val": [2, 2, 0],
        "test": [0, 0, 10],
    }
    train(root, "--test_envs")
    assert read_records(tmp_path / "run")[-1]["group_names"] == ["day", "dusk", "night"]
    assert "has no class folders" in train(root / "day" / "dog", status=2).err

    broken = shutil.copytree(root, tmp_path / "broken")
    (broken / "day" / "dog" / "empty.jpg").touch()
    flags = ["--datasets", root, broken, "--test_envs", 0, "--n_trials", 1, "--n_hparams", 1, "--steps", 2]
    printed = asgdro(
        "sweep",
        "launch",
        *flags,
        "--hparams",
        json.dumps(SMALL),
        "--output_dir",
        tmp_path / "sweep",
        status=1,
    )
    assert ("empty.jpg" in printed.err, printed.out) == (True, "2 jobs: 1 done, 1 failed\n")
    assert "dusk" in asgdro("report", tmp_path / "sweep").out


def test_inspect_warns_of_what_would_spoil_a_run(asgdro, train, tmp_path):
    for i in range(4):
        write_image(tmp_path / f"{i}.png", 100)
    shutil.copy(tmp_path / "1.png", tmp_path / "copy.png")
    (tmp_path / "empty.png").touch()
    rows = ["0.png,cat,a,train", "1.png,cat.,b,train", "2.png,cat,a,val", "3.png,cat,c,test"]
    rows += ["./0.png,cat,a,test", "copy.png,cat,a,test", "empty.png,cat,a,train", "gone.png,cat,a,train"]
    rows += [rows[1]] * 9 + [rows[3]] * 9
    (tmp_path / "a.csv").write_text("\n".join(["path,label,group,split", *rows]))
    found = inspect(asgdro, tmp_path / "a.csv", "--groupby", "group")
    assert found["counts"]["train"] == {"a": 3, "b": 10, "c": 0}
    expected = ["from training.*: c", "Groups missing from validation.*: b", "'cat' and 'cat.'"]
    expected += [
        r"Files in two splits.*0\.png",
        r"2 unreadable.*empty\.png.*gone\.png",
        r"Copies.*1\.png \(train and test",
    ]
    assert [
        pattern for pattern in expected if not any(re.search(pattern, w) for w in found["warnings"])
    ] == []
    assert "Line 9 of" in train(tmp_path / "a.csv", status=2).err


def test_inspect_named_data_sets(asgdro, wilds_data):
    assert inspect(asgdro, "ColoredDigits")["warnings"] == []
    counts = inspect(asgdro, "camelyon17", "--data_dir", wilds_data)["counts"]
    assert {name for name, count in counts["test"].items() if count} == {"hospital = 2"}
    for name in ("civilcomments", "poverty"):
        assert "Examples by group" in asgdro("inspect", "--dataset", name, "--data_dir", wilds_data).out


def test_a_model_of_format_1_predicts(asgdro, tmp_path):
    write_image(tmp_path / "a.png", 100)
    (row,) = parsed(asgdro("predict", FIXTURES / "format_1" / "unfinished_run", tmp_path / "a.png").out)
    assert float(row["p_0-4"]) + float(row["p_5-9"]) == pytest.approx(1, abs=1e-5)
    assert "There is no" in asgdro("predict", tmp_path, tmp_path / "a.png", status=2).err


def test_a_table_whose_inputs_changed_is_another_run(train, table):
    train(table, "--path_column", "file")
    table.write_text(table.read_text().replace("\\0.PNG", "\\1.PNG"))
    assert (
        "different run: its inputs, labels or splits have changed"
        in train(table, "--path_column", "file", status=2).err
    )
