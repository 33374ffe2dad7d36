"""One table in every container, through the model and through its export."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from asgdro_plugin import evaluate, export, train
from asgdro_plugin.data.readers import regular_csv
from asgdro_plugin.data.readers.delimited import any_body
from asgdro_plugin.data.readers.headers import header_in
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.errors import UserError
from tests.data.custom.tables import read
from tests.serving.server import serve

SIZE = 90
KINDS = {
    "fraction": lambda random: random.normal(0, 10.0 ** random.integers(-3, 6), SIZE).round(6),
    "whole": lambda random: random.integers(-50, 5000, SIZE),
    "flag": lambda random: random.random(SIZE) < 0.4,
    "word": lambda random: random.choice(["süd", 'a "b", c', "日本", "two\nlines", "none"], SIZE),
    "postcode": lambda random: random.choice(["01234", "00750", "90210"], SIZE),
    "day": lambda random: pd.Timestamp("1965-01-01") + pd.to_timedelta(random.integers(0, 9999, SIZE), "D"),
    "time": lambda random: pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 10**8, SIZE), "s"),
    "ward": lambda random: random.choice([1, 2, 30], SIZE),
    "grade": lambda random: random.choice([0.5, 1, 2.25], SIZE),
}
LABELS = [["yes", "no"], [True, False], [2, 10, 1], np.linspace(-1, 1, 1001).round(3) + 0.0005]
CATEGORIES = {"flag", "word", "postcode", "ward", "grade"}


def random_table(seed):
    """Each column has gaps or not by chance, which changes its dtype as it would for a user."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({title: KINDS[title](random) for title in random.permutation(list(KINDS))})
    for title in frame.columns[random.random(len(KINDS)) < 0.6]:
        frame[title] = frame[title].mask(random.random(SIZE) < 0.15)
    groups = [["a", "b"], [1, 2], [True, False]][random.integers(3)]
    return frame.assign(label=random.choice(LABELS[seed % 4], SIZE), group=random.choice(groups, SIZE))


def containers(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_parquet(folder / "t.parquet")
    frame.to_json(folder / "t.jsonl", orient="records", lines=True, date_format="iso")
    frame.to_excel(folder / "t.xlsx", index=False)
    return [*sorted(folder.glob("t.*")), frame, frame.convert_dtypes(), frame.to_dict("records")]


@pytest.mark.parametrize("seed", range(4))
def test_every_container_gives_one_schema_and_the_same_answers(asgdro, tmp_path, seed):
    frame, new = random_table(seed), random_table(seed + 4).assign(group="new")
    flags = {"feature_columns": "*", "category_columns": ["ward", "grade"], "steps": 4, "quiet": True}
    first, *others = (
        train(data, "ASGDRO", tmp_path / f"run{number}", **flags)
        for number, data in enumerate(containers(frame, tmp_path))
    )
    assert ({*first.schema.of_type("category")}, first.schema.of_type("date")) == (
        CATEGORIES,
        ["day", "time"],
    )
    expected = first(first.preprocess(new)).detach()
    for model in others:
        assert model.schema == first.schema
        torch.testing.assert_close(model(model.preprocess(new)), expected)

    scores = evaluate(first, new).to_frame()
    for data in containers(new, tmp_path):
        pd.testing.assert_frame_equal(evaluate(first, data).to_frame(), scores)
        if isinstance(data, pd.DataFrame | list):
            torch.testing.assert_close(first(first.preprocess(data)), expected)

    pytest.importorskip("torch", "2.9")
    export(others[seed], tmp_path / "m.onnx")
    as_json = (tmp_path / "t.jsonl").read_text().splitlines()
    as_text = pd.read_csv(tmp_path / "t.csv", dtype=str)
    as_saved = [new, as_text, pd.read_parquet(tmp_path / "t.parquet")]
    for rows in [list(map(json.loads, as_json)), *(table.to_dict("records") for table in as_saved)]:
        np.testing.assert_allclose(
            serve(tmp_path / "m.onnx", rows)[0], expected, atol=1e-5 * abs(expected).max().item()
        )


CELLS = [
    "",
    " ",
    "a",
    "b",
    "1.5",
    " x ",
    '"q"',
    '"a,b"',
    '"l\nm"',
    '"a""b"',
    '""',
    'x"y',
    '"open',
    ' "p" ',
    "é",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=2) | st.just(["a", "b"]), max_size=6))
def test_the_fast_reader_agrees_with_the_plain_one_or_declines(tmp_path_factory, rows):
    text, path = "".join(",".join(row) + "\n" for row in [["a", "b"], *rows]), tmp_path_factory.getbasetemp()
    header = header_in(path / "t.csv", text, {"a", "b"})
    fast = regular_csv.regular_body(text, header)
    if not any('"' in cell for row in rows for cell in row) and rows:
        assert fast is not None
    if fast is None:
        return
    try:
        plain = any_body(path, text, header, TableLimits())
    except UserError as error:
        pytest.fail(f"The fast reader took what the plain one refuses: {error}")

    def cells(body):
        return [[cell.strip() for cell in column.to_pylist()] for column in body.columns], body.lines.tolist()

    assert cells(fast) == cells(plain)


PLAIN = ["0.50", "-12.25", "3", "1.234", "1.200", "1e-3", ""]
ODD = ['"1,5"', '"1,234"', "NA", " 2.5 ", "1 000", "x", "inf", "nan", "007"]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(PLAIN), min_size=3, max_size=3), min_size=2, max_size=3),
    st.lists(st.sampled_from(PLAIN + ODD), min_size=3, max_size=3),
)
def test_decimals_that_are_read_at_once_give_what_their_text_gives(tmp_path_factory, first_rows, last_row):
    rows = [[*row, "ab"[i % 2], "g"] for i, row in enumerate([*first_rows * 10, last_row])]
    path = tmp_path_factory.getbasetemp() / "decimals.csv"
    path.write_text("\n".join(map(",".join, [["x", "y", "c", "label", "group"], *rows, [""] * 5])))

    def outcome():
        try:
            found = read(path, feature_columns=("x", "y"), category_columns=("c",)).summary.inputs
        except UserError as error:
            return str(error)
        return repr(found.numbers.tolist()), {title: c.spelt_out() for title, c in found.categories.items()}

    fast = outcome()
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(regular_csv, "ROWS_PROBED", 0)
        assert fast == outcome()


def test_a_table_that_is_parsed_in_pieces_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(regular_csv, "BLOCK_BYTES", 64)
    monkeypatch.setattr(regular_csv, "BYTES_A_COLUMN", 1)
    text = "a,b\n" + "".join(f"{i}.5,é{i}\n" for i in range(999))
    body = regular_csv.regular_body(text, header_in(tmp_path / "t.csv", text, {"a"}), [0])
    assert body.columns[0].to_pylist() == [i + 0.5 for i in range(999)]
    assert (body.columns[1].to_pylist(), body.lines[-1]) == ([f"é{i}" for i in range(999)], 1000)
