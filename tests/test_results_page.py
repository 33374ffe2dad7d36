"""The manual's tables come from each trial's figures, and those from a report."""

import json
import re

import pytest

from benchmarks import results

SWEEP = """
steps = 40
n_hparams = 2
n_fresh_trials = 3
single_test_envs = true
search = { lr = { log = [1e-3, 1e-1] } }

[[variant]]
name = "GroupDRO"
algorithm = "GroupDRO"

[[variant]]
name = "ASGDRO"
algorithm = "ASGDRO"
hparams = { rho = 3 }
"""
REPORTED = ("mean", "stderr", "difference", "low", "high", "examples_low", "examples_high")


@pytest.mark.parametrize(
    ("dataset", "column"), [("ColoredDigits", "worst_group_acc"), ("DebugDigits", "Avg")]
)
def test_a_table_made_from_the_file_has_the_reports_figures(asgdro, tmp_path, monkeypatch, dataset, column):
    monkeypatch.setattr(results, "FIGURES", tmp_path)
    (tmp_path / "s.toml").write_text(SWEEP)
    runs = tmp_path / "runs"
    asgdro("sweep", "launch", tmp_path / "s.toml", "--datasets", dataset, "--output_dir", runs)
    results.record("digits", runs)
    line = results.with_tables(f"<!-- table: digits {column} -->\n| outdated |\n").splitlines()[-1]
    shown = [float(figure) for figure in re.findall(r"-?\d+\.\d", line.replace("−", "-"))]

    rows = json.loads(asgdro("report", runs, "--against", "GroupDRO", "--format", "json").out)
    (row,) = (r for r in rows if r["variant"] == "ASGDRO" and column in (r["metric"], r["test_env"]))
    assert line.startswith("| ASGDRO |")
    assert row["difference"] != 0
    assert shown == pytest.approx([row[key] for key in REPORTED if row[key] is not None], abs=0.06)


def test_the_page_has_every_file_and_its_figures():
    page = results.PAGE.read_text(encoding="utf-8")
    named = {found[2].split()[0] for found in results.TABLE.finditer(page)}
    assert named == {file.stem for file in results.FIGURES.glob("*.jsonl")}
    assert results.with_tables(page) == page
