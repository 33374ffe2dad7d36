"""Columns of features and ``.npz`` files, from reading to prediction."""

import csv
import io
import json

import numpy as np
import pyarrow
import pytest
import torch

from asgdro_plugin import load_run
from asgdro_plugin.data.readers.numbers import read_numbers
from asgdro_plugin.errors import UserError
from tests.support import load_data, read_records

HEADER = ["age", "town", "label", "group"]
ROWS = [[f"{i % 2 * 40 + i / 16}", "abc"[i % 3], ["young", "old"][i % 2], str(i // 30)] for i in range(60)]


def write(path, rows, delimiter=","):
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return path


def arrays(size=60):
    labels = np.arange(size) % 2
    features = np.random.default_rng(0).normal(size=(size, 3)) + 9 * labels[:, None]
    return {"features": features, "label": labels, "group": np.arange(size) // 30}


@pytest.fixture
def train(asgdro, tmp_path):
    def call(dataset, *columns, status=0, **hparams):
        flags = ["--feature_columns", *columns] if columns else []
        flags += ["--steps", 80, "--hparams", json.dumps({"lr": 0.05, **hparams})]
        return asgdro("train", "--dataset", dataset, *flags, "--output_dir", tmp_path / "run", status=status)

    return call


def answers(printed):
    return [row["prediction"] for row in csv.DictReader(io.StringIO(printed.out))]


def test_the_encoding_comes_from_the_training_rows_alone(tmp_path):
    rows = [["1", "a"], ["1", "a"], ["7", "b"], ["", "b"], ["100", "z"], ["", "z"]]
    splits = ["train"] * 4 + ["val"] * 2
    rows = [[*row, str(i % 2), "g", split] for i, (row, split) in enumerate(zip(rows, splits, strict=True))]
    data = load_data(str(write(tmp_path / "a.csv", [[*HEADER, "split"], *rows])), feature_columns=("*",))
    ages = (np.array([1, 1, 7, 1, 100, 1]) - 2.5) / np.std([1, 1, 7, 1])
    expected = np.transpose([ages, [0, 0, 0, 1, 0, 1], [1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]])
    torch.testing.assert_close(data.train.source.load(np.arange(6)), torch.tensor(expected).float())


@pytest.mark.parametrize("backbone", ["linear", "mlp"])
def test_a_table_to_predictions(train, asgdro, tmp_path, backbone):
    train(write(tmp_path / "a.csv", [HEADER, *ROWS]), "age", "town", backbone=backbone)
    assert read_records(tmp_path / "run")[-1]["test_worst_group_acc"] == 1
    new = write(tmp_path / "new.csv", [["Town", "other", "age"], ["z", "x", "41,5"], ["a", "x", "1"]], ";")
    printed = asgdro("predict", tmp_path / "run", new)
    assert (answers(printed), "town has categories that training lacked" in printed.err) == (
        ["old", "young"],
        True,
    )
    model = load_run(tmp_path / "run")
    assert model.class_names[model(model.preprocess([{"age": 44, "town": "b"}])).argmax()] == "old"
    lacking = write(tmp_path / "lacking.csv", [["town", "x"], ["a", "1"]])
    assert "age" in asgdro("predict", tmp_path / "run", lacking, status=2).err
    assert torch.load(tmp_path / "run" / "selected.pt", weights_only=True)


def test_an_npz_to_predictions(train, asgdro, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays())
    train(tmp_path / "a.npz")
    np.savez(tmp_path / "new.npz", features=[[9, 9, 9], [0, np.nan, 0]])
    assert answers(asgdro("predict", tmp_path / "run", tmp_path / "new.npz")) == ["1", "0"]
    np.savez(tmp_path / "narrow.npz", features=[[9, 9]])
    assert "(examples, 3)" in asgdro("predict", tmp_path / "run", tmp_path / "narrow.npz", status=2).err


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234", "2.000,25"], [1.5, 1234, 2000.25]),
        (["1.5", "1,234", "\N{MINUS SIGN}1e3"], [1.5, 1234, -1000]),
        (["1.234", "NA", "?", "1 000"], [1.234, np.nan, np.nan, 1000]),
        (["1,234", "5"], "may mark decimals or thousands"),
        (["1,5", "2.5"], "one decimal mark"),
        (["1", "-inf"], "Row 1 has '-inf' as its x, which is infinite"),
        (["1", "1e99"], "too large"),
        (["1", "12 kg"], "Row 1 has '12 kg'"),
    ],
)
def test_numbers_read_right_or_are_named(cells, expected):
    columns = {"x": pyarrow.array(cells)}
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            read_numbers(columns, "Row {}".format, len(cells), may_group_by_points=False)
    else:
        numbers = read_numbers(columns, str, len(cells), may_group_by_points=False)
        np.testing.assert_array_equal(numbers.values[:, 0], expected)


def test_a_point_is_unclear_after_training_on_commas(train, asgdro, tmp_path):
    train(
        write(tmp_path / "a.csv", [[cell.replace(".", ",") for cell in r] for r in [HEADER, *ROWS]], ";"),
        "age",
    )
    new = write(tmp_path / "new.csv", [["age", "town"], ["1.234", "a"]], ";")
    assert "decimals or thousands" in asgdro("predict", tmp_path / "run", new, status=2).err


@pytest.mark.parametrize("form", ["{}.5%", "${}", "({})", "{}-"])
def test_decorated_numbers_do_not_become_categories(train, tmp_path, form):
    rows = [[form.format(i), *row[1:]] for i, row in enumerate(ROWS)]
    assert "Write a plain number" in train(write(tmp_path / "a.csv", [HEADER, *rows]), "age", status=2).err


def test_points_that_may_mark_thousands(train, tmp_path):
    rows = [[f"{i}.321" if i % 2 else f"9{i}", *row[1:]] for i, row in enumerate(ROWS)]
    said = train(write(tmp_path / "a.csv", [HEADER, *rows], ";"), "age", status=2).err
    assert "'1.321' as its age, which may mark decimals or thousands" in said


def test_an_id_and_a_copy_of_the_label_that_are_named_get_warnings(train, tmp_path):
    rows = [[*row, str(1000 + 37 * i), str(i % 2)] for i, row in enumerate(ROWS)]
    table = write(tmp_path / "a.csv", [[*HEADER, "customerID", "senior"], *rows])
    said = train(table, "*", "customerID", "senior").err
    assert "Numbers: age; customerID; senior. Categories: town." in said
    assert "learnt: customerID." in said
    assert "inflates scores: senior." in said


@pytest.mark.parametrize(
    ("columns", "hparams", "message"),
    [
        (["agee"], {}, "agee"),
        (["age", "label"], {}, "names the label"),
        (["*"], {"max_features": 2}, "other columns than town"),
        (["*"], {"backbone": "resnet18"}, "backbone for vectors"),
    ],
)
def test_bad_columns(train, tmp_path, columns, hparams, message):
    assert message in train(write(tmp_path / "a.csv", [HEADER, *ROWS]), *columns, status=2, **hparams).err


@pytest.mark.parametrize(
    ("change", "hparams", "message"),
    [
        ({"label": np.arange(59) % 2}, {}, "shape (59,), but features has 60 rows"),
        ({"label": np.array([{}] * 60)}, {}, "needs pickle"),
        ({"features": np.full((60, 2), np.inf)}, {}, "infinite at [0, 0]"),
        ({"features": np.zeros(60)}, {}, "shape (60,)"),
        ({}, {"max_gigabytes": 1e-9}, "max_gigabytes"),
    ],
)
def test_bad_arrays(train, tmp_path, change, hparams, message):
    np.savez(tmp_path / "a.npz", **arrays() | change)
    assert message in train(tmp_path / "a.npz", status=2, **hparams).err
