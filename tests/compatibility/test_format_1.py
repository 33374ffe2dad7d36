"""What commit 169a909 computed and stored, against this release."""

import json
import shutil

import pytest

from tests.compatibility.seeded_runs import CASES, records_of, write_fixed_clip
from tests.support import FIXTURES, contents, load_data, read_records

STORED = FIXTURES / "format_1"
ONE_EXAMPLE = 0.011  # Of the smallest group or split that is scored. Rounding may tip it.


@pytest.fixture(scope="module")
def fixed_clip(tmp_path_factory):
    return write_fixed_clip(tmp_path_factory.mktemp("fixed_clip"))


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_the_released_records(case, tmp_path, fixed_clip):
    released = json.loads((STORED / "seeded_records.json").read_text())[case]
    for old, new in zip(released, records_of(case, tmp_path, fixed_clip), strict=True):
        assert new.keys() == old.keys()
        for key, value in old.items():
            if "acc" in key:
                value = pytest.approx(value, abs=ONE_EXAMPLE)
            elif key in ("loss", "group_weights"):
                value = pytest.approx(value, rel=1e-4)
            assert new[key] == value, key


def test_a_stored_sweep_is_found_resumed_and_reported(asgdro, tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    finished, stopped = (next(sweep.glob(f"runs/*_{name}_*")) for name in ("ERM", "ASGDRO"))
    untouched, begun = contents(finished), read_records(stopped)
    printed = asgdro("sweep", "launch", sweep / "sweep.toml")
    assert printed.err.startswith("4 jobs: 1 done, 1 incomplete, 2 not started")
    assert "resuming at step 3" in (stopped / "train.log").read_text()
    assert (contents(finished), read_records(stopped)[:2]) == (untouched, begun)
    report = asgdro("report", sweep, "--format", "json")
    assert (report.err, {row["trials"] for row in json.loads(report.out)}) == ("", {2})


def test_a_table_has_the_fingerprint_that_its_stored_runs_hold(tmp_path):
    rows = "".join(f'"süd {i}\r\n, x",{i % 2},{i // 10}\r\n' for i in range(20))
    (tmp_path / "a.csv").write_bytes(f"text,label,group\r\n{rows}".encode("cp1252"))
    assert load_data(str(tmp_path / "a.csv")).fingerprint() == "12 training examples, hash 39cc06ab4706"
