"""Unfinished runs on tables that are now read or split otherwise.

Commit 6ca5fe2 began `rows`, which has copies, an id, a copy of the label, splits under another name, dates,
postcodes, and several spellings of one value. Commit 169a909 began `texts`, with copies and such spellings.
"""

import io
import json
import shutil

import pandas as pd
import pytest

from asgdro_plugin import evaluate, export, load_run
from tests.compatibility.samples import SAMPLES, assert_same_records
from tests.serving.server import serve
from tests.support import FIXTURES, read_records

STORED = FIXTURES / "format_1_tables"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "samples"))
    shutil.copytree(SAMPLES / "encoder", "encoder")


@pytest.mark.parametrize("name", EXPECTED)
def test_it_predicts_as_it_did(asgdro, name):
    found = pd.read_csv(io.StringIO(asgdro("predict", f"runs/{name}", f"data/{name}.csv").out))
    expected = pd.DataFrame(EXPECTED[name]["predictions"])
    pd.testing.assert_frame_equal(found.filter(like="p_")[:10], expected, atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_it_resumes_on_the_split_that_it_had(asgdro, tmp_path, name):
    folder, expected = tmp_path / "samples" / "runs" / name, EXPECTED[name]
    assert "resuming at step 4" in asgdro("train", *expected["command"], "--output_dir", folder).err
    assert_same_records(read_records(folder), expected["records"])
    assert (folder / "split.csv").read_text() == (STORED / "runs" / name / "split.csv").read_text()
    assert "finished already" in asgdro("train", *expected["command"], "--output_dir", folder).err

    selected = max(expected["records"], key=lambda record: record["val_worst_group_acc"])
    found = evaluate(folder, f"data/{name}.csv", split="test", include_training_rows=True)
    assert found.group_accs == pytest.approx(selected["test_group_accs"])


def test_its_schema_is_what_it_had_made_of_the_table():
    schema = load_run("runs/rows").schema
    assert (schema.of_type("number"), schema.target) == (["id", "postcode", "x"], "class")
    assert schema.encoding["categories"]["member"] == ["FALSE", "TRUE", "True"]


def test_its_export_gives_the_answers_that_it_gave(tmp_path):
    pytest.importorskip("torch", "2.9")
    export("runs/rows", tmp_path / "m.onnx")
    _, found = serve(tmp_path / "m.onnx", pd.read_csv("data/rows.csv", dtype=str)[:10].to_dict("records"))
    assert found == pytest.approx(pd.DataFrame(EXPECTED["rows"]["predictions"]).to_numpy(), abs=1e-5)
