"""What a column is taken for, and which of its values are one."""

import json
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from asgdro_plugin import evaluate, load_run
from asgdro_plugin.data.readers import delimited
from asgdro_plugin.errors import UserError
from tests.data.custom.tables import TINY, noisy, read, read_saved, trained
from tests.support import write_image


def with_column(cells, title="c"):
    return noisy().assign(**{title: pd.Series(list(cells) * 200, dtype=object)[:200]})


@pytest.mark.parametrize(
    ("written", "others"),
    [
        (["TRUE", "FALSE"], [[True, False], ["true", "false"], [1, 0], list(np.array([True, False]))]),
        (["1", "2"], [[1, 2], [1.0, 2.0], ["1.0", "2.00"], list(np.float32([1, 2]))]),
        (["0.10", "2.5"], [[0.1, 2.5], ["0.1", "2.50"]]),
        (["7", "10"], [["007", "010"]]),
        (["007", "010"], [[7, 10]]),
        (["é", ""], [["e\N{COMBINING ACUTE ACCENT}", gap] for gap in (None, pd.NA, np.nan, pd.NaT, "N/A")]),
    ],
)
def test_equal_values_are_one_category_in_every_container(tmp_path, written, others):
    with_column(written).to_csv(tmp_path / "t.csv", index=False)
    model = trained(tmp_path / "t.csv", tmp_path, feature_columns="c", category_columns="c")
    expected = model.preprocess([{"c": cell} for cell in written])
    assert sorted(expected.tolist()) == [[0, 1], [1, 0]]
    for cells in others:
        for examples in ([{"c": cell} for cell in cells], pd.DataFrame({"c": cells})):
            assert model.preprocess(examples).tolist() == expected.tolist(), cells


def test_equal_values_are_one_class_and_one_group(tmp_path):
    frame = with_column(["TRUE", "false", "True", "FALSE"], "label").assign(group=["1", "1.0", "2", "2"] * 50)
    schema = read_saved(frame, tmp_path, groupby=("group",)).schema
    assert (schema.class_names, schema.group_names) == (["False", "True"], ["1", "2"])


def test_labels_that_differ_only_in_case_are_refused_unless_they_are_literal(tmp_path):
    frame = with_column(["yes", "no", "Yes"], "label")
    with pytest.raises(UserError, match=r"'yes' and 'Yes'.*Line 4.*literal_names"):
        read_saved(frame, tmp_path)
    assert read_saved(frame, tmp_path, {"literal_names": True}).schema.class_names == ["Yes", "no", "yes"]


DAYS = pd.Series(pd.to_datetime(["2020-01-02", "2021-03-25", None, "1969-12-13"]))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%B %d, %Y",
        "%FT%TZ",
        "%d%b%Y",
        "%A, %B %d, %Y",
    ],
)
def test_a_date_is_a_number_however_it_is_written(tmp_path, form):
    found = read_saved(with_column(DAYS.dt.strftime(form)), tmp_path, feature_columns=("c",))
    assert found.schema.inputs == {"c": "date"}
    np.testing.assert_array_equal(
        found.summary.inputs.numbers[:4, 0], [1577923200, 1616630400, np.nan, -1641600]
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2020", "03/04/2020"], "no cell tells the day from the month"),
        (["13/02/2020", "02/14/2020"], "with the day first, but Line 3"),
        (["23-12-31", "23-11-30"], "Write a date like"),
        (["Dec-23", "Nov-23"], "Write a date like"),
        ([f"2020-01-{day}" for day in range(10, 33)], "Line 24 of .* '2020-01-32'"),
    ],
)
def test_a_date_that_is_unclear_is_refused(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        read_saved(with_column(cells), tmp_path)


@pytest.mark.parametrize("cell", ["01.12.23", "Dec 2023", "12/2023"])
def test_short_dates(tmp_path, cell):
    found = read_saved(with_column([cell, "31.12.23"]), tmp_path, feature_columns=("c",))
    assert found.summary.inputs.numbers[0, 0] == pd.Timestamp("2023-12-01").timestamp()


def test_a_labels_point_is_unclear_beside_features_with_decimal_commas(tmp_path):
    frame = with_column(["1,5", "2,25", "7,1"]).assign(label=[f"{500 + i}.891" for i in range(200)])
    with pytest.raises(UserError, match="decimals or thousands"):
        read_saved(frame, tmp_path, feature_columns=("c",))


def test_training_settles_the_order_of_day_and_month_for_later_rows(tmp_path):
    trained(with_column(["13/02/2020", "01/09/2020"]), tmp_path, feature_columns="c")
    same = ["01/02/2020", "2020-02-01", datetime(2020, 2, 1), pd.Timestamp("2020-02-01 01:00+01:00")]
    model = load_run(tmp_path / "run")
    assert len({model.preprocess([{"c": cell}]).item() for cell in same}) == 1


def test_a_model_carries_a_trend_on_to_later_days(tmp_path):
    def signups(start, days):
        when = pd.Timestamp(start) + pd.to_timedelta(np.arange(400) % days, "D")
        return noisy(400, days)[["x1", "group"]].assign(signup=when, label=when > pd.Timestamp("2020-02-20"))

    model = trained(signups("2020-01-01", 100), tmp_path, steps=60, hparams={"lr": 0.02})
    assert evaluate(model, pd.concat([signups("2019-11-01", 50), signups("2020-05-01", 51)])).acc == 1


def test_codes_are_categories_by_their_zeros_their_type_or_a_flag(tmp_path):
    codes = np.resize([*map(str, range(390, 430)), "250.01", "V57"], 200)
    frame = noisy().assign(
        postcode=np.resize(["01234", "90210", "10115"], 200),
        diagnosis=pd.Categorical(codes),
        ward=pd.Categorical(np.arange(200) % 7),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    schema = read(tmp_path / "t.parquet", feature_columns=("*",)).schema
    assert schema.of_type("category") == ["diagnosis", "postcode", "ward"]
    with pytest.raises(UserError, match=r"'V57' as its diagnosis.*--category_columns"):
        read_saved(frame, tmp_path)
    assert read_saved(frame, tmp_path, category_columns=("diag*", "ward")).schema.inputs == schema.inputs


def test_a_workbooks_numbers_are_numbers_and_a_formula_needs_its_value(tmp_path):
    doses = [i // 2 + 1.125 * (i % 2) for i in range(200)]
    noisy().assign(dose=doses).to_excel(tmp_path / "t.xlsx", index=False)
    assert read(tmp_path / "t.xlsx", feature_columns=("dose",)).summary.inputs.numbers[:, 0].tolist() == doses
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    book.create_sheet("Summary")["F2"] = "=1+1"
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", feature_columns=("dose",)).summary.inputs.numbers[0, 0] == 0
    for cell, message in [("=A9*2", "has no saved value"), ("#DIV/0!", "gives #DIV/0!")]:
        book.active["F9"] = cell
        book.save(tmp_path / "t.xlsx")
        with pytest.raises(UserError, match=f"formula in F9 .* {message}"):
            read(tmp_path / "t.xlsx", feature_columns=("dose",))


def test_a_key_that_first_comes_late_is_a_column(tmp_path):
    rows = noisy(1200).to_dict("records")
    rows[-1]["assay"] = 2.5
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assays = read(tmp_path / "t.jsonl", feature_columns=("assay",)).summary.inputs.numbers[:, 0]
    np.testing.assert_array_equal(assays, [np.nan] * 1199 + [2.5])


def test_equal_twin_columns_are_one(tmp_path):
    schema = read_saved(noisy()[["x0", "label", "x0", "group", "label"]], tmp_path).schema
    assert (schema.inputs, schema.class_names) == ({"x0": "number"}, ["no", "yes"])


def test_a_column_for_each_class(asgdro, tmp_path):
    frame = pd.get_dummies(noisy(), columns=["label"], prefix="is", dtype=int)
    model = trained(frame, tmp_path, label_columns="is_*")
    assert (model.class_names, list(model.schema.inputs)) == (["is_no", "is_yes"], ["x0", "x1", "x2"])
    new = noisy(50, seed=1)
    hits = model.predict(new) == "is_" + new.label
    assert evaluate(model, pd.get_dummies(new, columns=["label"], prefix="is")).acc == hits.mean()
    for cells, message in [([1, 1], "several labels, is_no and is_yes"), ([0, 0], "no class with a 1")]:
        frame.loc[5, ["is_no", "is_yes"]] = cells
        with pytest.raises(UserError, match=f"Line 7 of .* has {message}"):
            read_saved(frame, tmp_path, label_columns=("is_*",))


def test_roboflows_folders_and_tables_whose_names_end_in_a_split(tmp_path):
    for split in ("train", "valid"):
        names = [f"{split}{i}.png" for i in range(6)]
        for name in names:
            write_image(tmp_path / "roboflow" / split / name, 100, size=4)
        lines = ["filename, early, late", *(f"{n}, {1 - i % 2}, {i % 2}" for i, n in enumerate(names))]
        (tmp_path / "roboflow" / split / "_classes.csv").write_text("\n".join(lines))
        (tmp_path / "faces").mkdir(exist_ok=True)
        paths = [f"../roboflow/{split}/{name}" for name in names]
        frame = pd.DataFrame({"path": paths, "label": ["early", "late"] * 3, "group": "g"})
        frame.to_csv(tmp_path / "faces" / f"faces_label_{split}.csv", index=False)
    for folder in ("roboflow", "faces"):
        summary = read(tmp_path / folder).summary
        assert summary.class_names == ["early", "late"]
        assert (summary.labels.tolist(), summary.splits.tolist()) == ([0, 1] * 6, [0] * 6 + [1] * 6)


@pytest.mark.parametrize(
    ("labels", "flags", "target"),
    [
        ([1, 2.5, 3], {}, "number"),
        (["1,5", "2", "3"], {}, "number"),
        (range(18, 38), {}, "class"),
        (range(40), {}, "class"),
        (range(1, 41), {}, "class"),
        ([1.0, 2.0, 7.0], {}, "class"),
        (range(18, 39), {}, None),
        ([*range(30), 31], {}, None),
        (range(18, 60), {"target": "class"}, "class"),
        ([0, 1], {"target": "number"}, "number"),
        ([0.5, 1.5], {"target": "class"}, "class"),
    ],
)
def test_whether_labels_are_classes_or_numbers(tmp_path, labels, flags, target):
    if target:
        assert read_saved(with_column(labels, "label"), tmp_path, **flags).schema.target == target
    else:
        with pytest.raises(UserError, match="--target number or --target class"):
            read_saved(with_column(labels, "label"), tmp_path)


def test_folders_are_classes_whatever_their_names(tmp_path):
    for i in range(75):
        write_image(tmp_path / f"{18 + 2.5 * (i % 25)}" / f"{i}.png", 100, size=4)
    assert len(read(tmp_path).schema.class_names) == 25


@pytest.mark.parametrize(("kind", "white"), [("uint16", 4095), ("float32", 1.01), ("int32", 70000)])
def test_deep_pictures_share_the_range_that_training_had(tmp_path, kind, white):
    ramp = np.linspace(0, white, 256).reshape(16, 16)
    for i in range(20):
        Image.fromarray((ramp * (1 - i / 40)).astype(kind)).save(tmp_path / f"{i}.tif")
    Image.fromarray((ramp * 9).astype(kind)).save(tmp_path / "19.tif")
    frame = pd.DataFrame(
        {"path": [tmp_path / f"{i}.tif" for i in range(20)], "label": [0, 1] * 10, "group": 0}
    )
    trained(frame.assign(split=["train"] * 16 + ["val"] * 4), tmp_path, hparams=TINY | {"image_size": 16})
    full, dim = load_run(tmp_path / "run").preprocess(list(frame.path[[0, 10]]))[:, 0]
    assert len(full.unique()) > 250
    assert (dim.max() - dim.min()) / (full.max() - full.min()) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(("rows", "width", "limit"), [(20, 20_001, "max_features"), (1001, 2, "max_rows")])
def test_a_table_past_a_limit_is_refused_before_its_cells_are_read(tmp_path, monkeypatch, rows, width, limit):
    header = ",".join(["label", "group", *(f"x{i}" for i in range(width))])
    (tmp_path / "t.csv").write_text("\n".join([header, *[",".join("1" * (width + 2))] * rows, ""]))
    monkeypatch.delattr(delimited, "regular_body")
    with pytest.raises(UserError, match=limit):
        read(tmp_path / "t.csv", {"max_rows": 1000}, feature_columns=("*",))
