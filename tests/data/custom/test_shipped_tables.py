"""Tables, as data sets are shipped."""

import bz2
import gzip
import json
import lzma
import zipfile

import openpyxl
import pandas as pd
import pytest
import torch

from asgdro_plugin import load_run
from asgdro_plugin.errors import UserError
from tests.data.custom.test_tables import HEADER, ROWS, manifest, rows_of, text_of
from tests.support import write_image, write_pictures

SMALL = json.dumps({"backbone": "small_cnn", "image_size": 4})


def summary_of(tmp_path, labels, splits=None, groups=None, **flags):
    splits, groups = splits or ["train"] * len(labels), groups or ["g"] * len(labels)
    (tmp_path / "a.csv").write_text(text_of(zip(range(99), labels, groups, splits, strict=False)))
    return manifest(tmp_path / "a.csv", **flags).summary


@pytest.mark.parametrize("names", [["0", "1", "2", "10"], ["-1", "0.5", "2", "10"], ["c2", "c10", "d1"]])
def test_numbers_are_in_numeric_order(tmp_path, names):
    summary = summary_of(tmp_path, names[::-1] * 2, groups=names * 2, target="class")
    assert (summary.class_names, summary.group_names) == (names, names)


def test_one_and_one_point_zero_are_one(tmp_path):
    labels, groups = ["0", "1", "1.0", "0.00", "1.5"], ["7", "7.0", "7", "8.0", "8.0"]
    summary = summary_of(tmp_path, labels, groups=groups, target="class")
    assert (summary.class_names, summary.labels.tolist()) == (["0", "1", "1.5"], [0, 1, 1, 0, 2])
    assert summary.group_names == ["7", "8"]


@pytest.mark.parametrize("odd", ["NaN", "#DIV/0!", "about 0"])
def test_a_mistake_among_numbers_is_pointed_out(tmp_path, odd):
    assert (
        f"Classes that look like gaps or mistakes: {odd}." in summary_of(tmp_path, [*"0101", odd]).warnings()
    )


def test_numbered_splits(tmp_path):
    summary = summary_of(tmp_path, "abab", ["0", "0.0", "2", "1"])
    assert (summary.splits.tolist(), "0, 1 and 2 are train" in summary.reading[1]) == ([0, 0, 2, 1], True)
    for unclear in ("0101", "1122", "0123"):
        with pytest.raises(UserError, match=r"Line \d of .* has the split"):
            summary_of(tmp_path, "abab", list(unclear))


@pytest.mark.parametrize("hidden", ["-1", "-1.0", "-1,0", "\N{MINUS SIGN}1", "", "?", "NaN", "Unknown"])
def test_hidden_test_labels_make_no_class_or_group(tmp_path, hidden):
    splits = ["train", "train", "val", "test", "test"]
    summary = summary_of(tmp_path, [*"010", hidden, hidden], splits, ["g", "g", "g", "", "new"])
    assert (summary.class_names, summary.group_names, summary.labels[-1]) == (["0", "1"], ["g"], -1)
    with pytest.raises(UserError, match=r"Line 4 of .* (has no label|needs labels)"):
        summary_of(tmp_path, [*"01", hidden, *"01"], splits)


def test_minus_one_is_a_class_where_training_has_it(tmp_path):
    assert summary_of(tmp_path, ["-1", "1", "1", "-1"], ["train", "train", "val", "test"]).labels[-1] == 0


@pytest.mark.parametrize("hidden", [range(24, 32), range(28, 32)])
def test_unlabelled_rows_get_predictions_and_no_score(asgdro, tmp_path, hidden):
    table = write_pictures(tmp_path, lambda i, row: row | ({"label": "-1"} if i in hidden else {}))
    flags = ["--groupby", "label", "group", "--hparams", SMALL, "--steps", 30]
    printed = asgdro("train", "--dataset", table, *flags, "--output_dir", tmp_path / "run")
    assert f"{len(hidden)} test examples have no label" in printed.err
    saved = torch.load(tmp_path / "run" / "selected.pt")
    model, files = load_run(tmp_path / "run"), [tmp_path / "img" / f"{i}.png" for i in range(24, 32)]
    predicted = model(model.preprocess(files)).argmax(1)
    assert saved["predictions"]["test"].tolist() == predicted.tolist()
    of_labelled = (predicted[:4] == torch.tensor([0, 1, 0, 1])).float().mean().item()
    assert saved["record"].get("test_acc") == (of_labelled if len(hidden) == 4 else None)
    asgdro("hessian", tmp_path / "run", "--split", "val" if len(hidden) == 8 else "test")
    if len(hidden) == 8:
        assert "has no labelled test examples" in asgdro("report", tmp_path / "run", status=2).err


def inputs_of(tmp_path, cells, files):
    for file in files:
        write_image(tmp_path / file, 0, size=2)
    (tmp_path / "a.csv").write_text(
        "path,label,group\n" + "".join(f"{c},{i},g\n" for i, c in enumerate(cells))
    )
    found = manifest(tmp_path / "a.csv")
    found.bound.check_files_exist()
    return [path.removeprefix(f"{tmp_path}/") for path in found.summary.inputs]


@pytest.mark.parametrize(
    ("cells", "files"),
    [
        (["img/a", "img/b.1"], ["img/a.JPG", "img/b.1.png"]),
        (["img/a", "img/b.png"], ["img/a.png", "img/b.png"]),
        (["ISIC_1", "ISIC_2"], ["part_1/ISIC_1.jpg", "part_2/ISIC_2.jpg"]),
        (["1.jpg", "11.jpg"], ["faces/faces/1.jpg", "faces/faces/11.jpg"]),
    ],
)
def test_images_are_found_by_id(tmp_path, cells, files):
    assert inputs_of(tmp_path, cells, files) == files


@pytest.mark.parametrize(
    ("cells", "files", "message"),
    [
        (["a", "b"], ["a.png", "a.jpg", "b.png"], r"may be .*a\.jpg or .*a\.png"),
        (["a", "b"], ["x/a.png", "y/a.png", "x/b.png"], "may be .*x/a.* or .*y/a"),
        (["a.png", "b.png"], ["a.png", "masks/b.png"], r"Line 3 .*b\.png, which does not exist"),
        (["a", "b"], ["a.png", "masks/b.png"], "Line 3 .*b, which does not exist"),
    ],
)
def test_no_other_image_is_taken_for_one(tmp_path, cells, files, message):
    with pytest.raises(UserError, match=message):
        inputs_of(tmp_path, cells, files)


def test_compressed_tables_and_a_json_list(tmp_path):
    content = text_of(delimiter=";").encode("utf-16")
    for suffix, module in [("gz", gzip), ("bz2", bz2), ("XZ", lzma)]:
        (tmp_path / f"a.csv.{suffix}").write_bytes(module.compress(content))
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", content)
        archive.writestr("__MACOSX/._a.csv", "")
    pd.DataFrame(ROWS, columns=HEADER).to_json(tmp_path / "a.json", orient="records", indent=1)
    assert [rows_of(file) for file in tmp_path.iterdir()] == [ROWS] * 5
    with pytest.raises(UserError, match="max_table_gigabytes"):
        manifest(tmp_path / "a.csv.gz", {"max_table_gigabytes": 1e-7})
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content)[:-20])
    with pytest.raises(UserError, match=r"no whole \.gz file"):
        manifest(tmp_path / "a.csv.gz")


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet, rows = book.create_sheet("data"), [*ROWS[:3], ["2", 1, "süd", "test"]]
    for row in [[], ["A title"], HEADER, *rows[:2], [], *rows[2:]]:
        sheet.append([None, *row])
    book.save(tmp_path / "a.xlsx")
    assert rows_of(tmp_path / "a.xlsx") == [*ROWS[:3], ["2", "1", "süd", "test"]]
    with pytest.raises(UserError, match="max_table_gigabytes"):
        manifest(tmp_path / "a.xlsx", {"max_table_gigabytes": 1e-6})
    sheet.append([None, "x", None, "north", "train"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match=r"Row 9 of .* has no label"):
        manifest(tmp_path / "a.xlsx")
    book.create_sheet("more").append(HEADER)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="sheets data and more"):
        manifest(tmp_path / "a.xlsx")


@pytest.mark.parametrize("between", [" ", "\t", ",", "  "])
def test_a_list_of_paths_and_numbers(tmp_path, between):
    lines = [f"alarm clock/{i}.jpg{between}{i % 2}" for i in range(8)]
    (tmp_path / "a.txt").write_text("\r\n".join([*lines, ""]), "utf-8-sig")
    assert [row[:3] for row in rows_of(tmp_path / "a.txt")] == [
        [f"{tmp_path}/alarm clock/{i}.jpg", str(i % 2), str(i % 2)] for i in range(8)
    ]
    (tmp_path / "a.txt").write_text("\n".join([*lines, "b.jpg 1 0"]))
    with pytest.raises(UserError, match=r"Line 9 .* not an image's path and a class's number"):
        manifest(tmp_path / "a.txt")
