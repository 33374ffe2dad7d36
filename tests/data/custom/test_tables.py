import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.custom.coded_table import read_coded_table
from asgdro_plugin.data.splitting import stratified_split
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.plan import plan

HEADER = ["text", "label", "group", "split"]
ROWS = [
    ['café, "crème"; €3\nsecond line', "NA", "north", "train"],
    ["plain", "None", "süd", "train"],
    ["tab\there", "01", "north", "val"],
    ["=1+1", "1", "süd", "test"],
]


def text_of(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


def manifest(path, hparams=None, **flags):
    """With the groups as they are written."""
    hparams = {"groups_by_class": False} | (hparams or {})
    checked = plan(Job(dataset=str(path), output_dir="", hparams=json.dumps(hparams or {}), **flags))
    return read_coded_table(path, checked.request)


def rows_of(path, **flags):
    summary = manifest(path, **flags).summary
    columns = zip(summary.inputs, summary.labels, summary.groups, summary.splits, strict=True)
    return [
        [x, summary.class_names[y], summary.group_names[g], summary.split_names[s]] for x, y, g, s in columns
    ]


def quoted_with_spaces():
    return "\n".join(
        " , ".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in [HEADER, *ROWS]
    )


FORMS = {
    "clean": text_of(),
    "semicolons": text_of(delimiter=";"),
    "tabs": text_of(delimiter="\t"),
    "sep line": "sep=|\n" + text_of(delimiter="|"),
    "title": "Reviews, by label; 2026\n\n" + text_of(delimiter=";"),
    "empty rows": text_of([[], ROWS[0], [""] * 4, *ROWS[1:], [" "]]),
    "index column": text_of([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "trailing cells": text_of([[*row, ""] for row in ROWS], [*HEADER, ""]),
    "spaces": text_of([[f" {cell} " for cell in row] for row in ROWS], [f" {name} " for name in HEADER]),
    "spaces around quotes": quoted_with_spaces(),
    "case": text_of([[*row[:3], row[3].upper()] for row in ROWS], [name.title() for name in HEADER]),
    "valid": text_of().replace(",val", ",Valid"),
    "validation": text_of().replace(",val", ",validation"),
    "repeated header": text_of([*ROWS[:2], HEADER, *ROWS[2:]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_the_clean_result_in_any_encoding(tmp_path, form):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"):
        for newline in ("\n", "\r\n", "\r"):
            (tmp_path / "DATA.CSV").write_text(FORMS[form], encoding, newline=newline)
            assert rows_of(tmp_path / "DATA.CSV") == ROWS, (encoding, newline)


def test_json_lines_and_parquet(tmp_path):
    lines = [json.dumps(dict(zip(map(str.title, HEADER), row, strict=True))) for row in ROWS]
    (tmp_path / "a.jsonl").write_text("\n\n".join(lines).replace('"1"', "1"), "utf-8-sig")
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.jsonl") == rows_of(tmp_path / "a.parquet") == ROWS


def test_a_tsv_that_quotes_nothing(tmp_path):
    (tmp_path / "a.tsv").write_text(
        'text\tlabel\tgroup\n"Oh," he said\ta\tg\n"never closed\tb\tg\nfine\tb\tg\n'
    )
    assert [row[0] for row in rows_of(tmp_path / "a.tsv")] == ['"Oh," he said', '"never closed', "fine"]


def test_renamed_columns_backslashes_and_several_grouping_columns(tmp_path):
    (tmp_path / "a.csv").write_text("File,Kind,Site,Part\nimg\\a.png,x,n,train\nimg/b.png,y,n,val\n")
    flags = {
        "path_column": "file",
        "label_column": "kind",
        "split_column": "part",
        "groupby": ("site", "Kind"),
    }
    assert rows_of(tmp_path / "a.csv", **flags)[0] == [
        f"{tmp_path}/img/a.png",
        "x",
        "kind = x, site = n",
        "train",
    ]
    assert manifest(tmp_path / "a.csv", **flags).coding.domain_of_group == (0, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text_of([*ROWS, ["x", "", "north", "train"]]), "Line 7 of .* has no label"),
        ("Title\n\n" + text_of([*ROWS, ["", "1", "north", "test"]]), "Line 9 of .* has no text"),
        (text_of([*ROWS, ["x", "1", "north", "0"]]), "Line 7 of .* has the split '0'"),
        (text_of() + "a, b,1,north,test\n", "Line 7 of .* more cells"),
        (text_of() + '"open,1,north,test\nb,1,north,test\n', "Line 7 of .* unclosed quote"),
        (
            text_of() + '"I hate it,1,north,test\nfine,1,north,test\nit is 5",1,north,test\n',
            "Line 7 of .* runs on",
        ),
        ("text,label,group,note\nhello, world,pos,a,\nhi,neg,a,\n", "Line 2 of .* more cells"),
        (text_of() + "Total\n", "Line 7 of"),
        (text_of(header=["text", "lable", "group", "split"]), "Did you mean 'lable'.*--label_column"),
        (text_of(header=["text", "label", "site", "split"]), "--groupby"),
        (text_of(header=["text", "label", "label", "split"]), "2 columns named 'label'"),
        (text_of(header=["text", "label", "group", "path"]), "either --path_column or --text_column"),
        (text_of([]), "0 examples"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content, "utf-8")
    with pytest.raises(UserError, match=message):
        manifest(tmp_path / "a.csv")


@pytest.mark.parametrize("text", ["x", '"x"'])
@pytest.mark.parametrize("limit", ["max_rows", "max_groups"])
def test_limits(tmp_path, limit, text):
    (tmp_path / "a.csv").write_text(
        "text,label,group\n" + "".join(f"{text},{i % 2},{i // 2}\n" for i in range(200))
    )
    with pytest.raises(UserError, match=f"more than 20 .*{limit}"):
        manifest(tmp_path / "a.csv", {limit: 20})


@settings(derandomize=True, deadline=None, database=None)
@given(sizes=st.lists(st.integers(1, 80), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_the_made_split_is_stratified(sizes, seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    labels = random.integers(2, size=len(groups))
    splits = stratified_split(groups, labels, 2, seed)
    assert np.array_equal(splits, stratified_split(groups, labels, 2, seed))
    for group, size in enumerate(sizes):
        share = max(1, round(0.15 * size))
        expected = {1: [1, 0, 0], 2: [1, 1, 0]}.get(size, [size - 2 * share, share, share])
        assert np.bincount(splits[groups == group], minlength=3).tolist() == expected


def test_validation_is_carved_from_training_and_never_from_test(tmp_path):
    (tmp_path / "a.csv").write_text(
        text_of([[i, i % 2, "g", "train" if i < 20 else "test"] for i in range(30)])
    )
    splits = manifest(tmp_path / "a.csv").summary.splits
    assert (np.bincount(splits[:20]).tolist(), set(splits[20:])) == ([17, 3], {2})


@pytest.mark.parametrize("twin", ["NORTH", "north.", "ｎｏｒｔｈ"])
def test_names_that_may_be_one_are_kept_apart_with_a_warning(tmp_path, twin):
    (tmp_path / "a.csv").write_text(text_of([*ROWS, ["x", "1", twin, "test"]]), "utf-8")
    twins = [
        warning for warning in manifest(tmp_path / "a.csv").summary.warnings() if "may be one" in warning
    ]
    assert ["'01' and '1'" in twins[0], repr(twin) in twins[1]] == [True, True]


def test_the_made_split_favours_no_class():
    rows = np.arange(4000)
    splits = stratified_split(rows // 8, rows % 2, 2, seed=0)
    assert [(rows[splits == split] % 2).mean() for split in (1, 2)] == pytest.approx([0.5, 0.5], abs=0.07)


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\tgroup\n"I hate it\ta\tg\nfine\tb\tg\nit is 5"\tb\tg\n')
    assert [row[0] for row in rows_of(tmp_path / "a.tsv")] == ['"I hate it', "fine", 'it is 5"']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "x", "label": 1, "group": "g"}\n[1]', "Line 2 of .* not a JSON object"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.jsonl", b'{"text": "x", "label": [1, 2], "group": "g"}', "Line 1 of .* list or object"),
    ],
)
def test_files_that_hold_no_table_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        manifest(tmp_path / name)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["süd", "€3", "🙂🔥", "日本語", "½ ± ™", "ÃÂ", "!!!???", "\x1b[0m"]), min_size=1)
)
def test_valid_unicode_is_never_taken_for_another_encoding(tmp_path_factory, words):
    path, rows = tmp_path_factory.mktemp("table") / "a.csv", [[" ".join(words), *row[1:]] for row in ROWS]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
        path.write_text(text_of(rows), encoding)
        assert rows_of(path) == rows
