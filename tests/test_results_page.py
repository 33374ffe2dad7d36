"""The manual's tables come from each trial's figures, and those from a report."""

import json
import re
import shutil
from itertools import product

import pytest

from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.runs import load_runs
from benchmarks.results import figures, page
from tests.reports.synthetic import domain_record, write_run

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


def last_line(comment):
    return page.with_tables(f"<!-- {comment} -->\n| outdated |\n").splitlines()[-1]


def numbers_in(line):
    return [float(figure) for figure in re.findall(r"-?\d+\.\d+", line.replace("−", "-"))]


@pytest.fixture
def swept(asgdro, tmp_path, tmp_path_factory, monkeypatch):
    """The tests share a data set's sweep, since launching it again runs nothing."""

    def launch(dataset):
        monkeypatch.setattr(figures, "FOLDER", tmp_path)
        (tmp_path / "s.toml").write_text(SWEEP)
        runs = tmp_path_factory.getbasetemp() / f"swept_{dataset}"
        fewer = ["--n_hparams", 1, "--n_fresh_trials", 2, "--steps", 10] * (dataset == "DebugDigits")
        asgdro("sweep", "launch", tmp_path / "s.toml", "--datasets", dataset, *fewer, "--output_dir", runs)
        return runs

    return launch


@pytest.mark.parametrize(
    ("dataset", "column"), [("ColoredDigits", "worst_group_acc"), ("DebugDigits", "Avg")]
)
def test_tables_made_from_the_file_have_the_reports_figures(asgdro, swept, dataset, column):
    figures.write("digits", figures.accuracies(runs := swept(dataset)))
    rows = json.loads(asgdro("report", runs, "--against", "GroupDRO", "--format", "json").out)
    row = {r["variant"]: r for r in rows if column in (r["metric"], r["test_env"])}
    assert row["ASGDRO"]["difference"] != 0

    compared = [value for key in REPORTED[2:] if (value := row["ASGDRO"][key]) is not None]
    assert numbers_in(last_line(f"differences:\ndigits {column} Some digits\n")) == pytest.approx(
        compared, abs=0.06
    )
    own = last_line(f"methods: digits {column} Some digits")
    assert own.startswith("| ASGDRO |")
    assert numbers_in(own) == pytest.approx([row["ASGDRO"][key] for key in REPORTED[:2]], abs=0.06)
    scores = [row[name][key] for name in ("GroupDRO", "ASGDRO") for key in REPORTED[:2]]
    assert numbers_in(last_line(f"scores: digits {column} Some digits")) == pytest.approx(scores, abs=0.06)


def test_a_validation_table_has_the_selected_records_scores_and_no_test_score(swept, tmp_path):
    figures.write("tried", figures.validation_scores(runs := swept("ColoredDigits")))
    logs = [path.read_text().splitlines() for path in runs.glob("*ASGDRO*trial[123]/results.jsonl")]
    best = [100 * max(json.loads(line)["val_worst_group_acc"] for line in lines) for lines in logs]
    assert len(best) == 3
    table = page.with_tables("<!-- methods: tried worst_group_acc Worst group -->\n").splitlines()
    [made] = [line for line in table if line.startswith("| ASGDRO |")]
    assert numbers_in(made)[0] == pytest.approx(sum(best) / 3, abs=0.06)
    row = figures.read("tried")["ASGDRO"]
    assert row.keys() == {"row", "acc", "worst_group_acc", "last"}
    last = [100 * json.loads(lines[-1])["val_worst_group_acc"] for lines in logs]
    assert sorted(row["last"]) == pytest.approx(sorted(last), abs=1e-3)


def test_on_domains_a_validation_score_is_the_mean_over_the_held_out_cases(tmp_path):
    for held_out, best in enumerate((0.5, 0.9)):
        record = domain_record(lambda *_, best=best: best) | {"selection_keys": ["env3_out_acc"]}
        write_run(tmp_path / str(held_out), [record], test_envs=[held_out])
    assert figures.validation_scores(tmp_path) == {"ASGDRO": {"acc": [70]}}


def test_a_score_is_rounded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    for trial in range(2):
        write_run(
            tmp_path / str(trial), [domain_record(lambda *_: 1334 / 1336)], test_envs=[2], trial_seed=trial
        )
    figures.write("close", figures.accuracies(tmp_path))
    assert last_line("methods: close P Photo") == "| ASGDRO | 99.9 ± 0.0 |"


def test_a_bound_that_rounds_to_zero_keeps_its_sign(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    row = {"marks": [], "trials": ["1", "2"], "test": {"acc": [50, 60]}, "over_examples": {}}
    ahead = row | {"over_examples": {"GroupDRO": {"acc": [-0.04, 0.04]}}}
    figures.write("close", {"GroupDRO": row, "ASGDRO": ahead})
    assert "| [−0.0, +0.0] |" in last_line("differences: close acc Close")


def test_rows_with_a_hidden_layer_are_compared_among_themselves(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    scores = {"GroupDRO": 50, "ASGDRO": 51, "GroupDRO, hidden layer": 60, "ASGDRO, hidden layer": 63}
    rows = {
        name: {"trials": ["1", "2"], "test": {"acc": [score, score]}, "over_examples": {}}
        for name, score in scores.items()
    }
    figures.write("heads", rows)
    assert numbers_in(last_line("differences: heads acc Heads"))[0] == 1
    assert numbers_in(last_line("differences: heads acc Heads, hidden layer"))[0] == 3


def test_added_rows_replace_their_namesakes_and_keep_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    figures.write("parts", {"a": {"acc": [1]}, "b": {"acc": [2]}})
    figures.write("parts", {"c": {"acc": [4]}, "a": {"acc": [3]}}, add=True)
    assert [(name, *row["acc"]) for name, row in figures.read("parts").items()] == [
        ("a", 3),
        ("b", 2),
        ("c", 4),
    ]
    figures.write("parts", {"c": {"acc": [4]}})
    assert list(figures.read("parts")) == ["c"]


def test_a_sweep_recorded_domain_by_domain_has_the_figures_of_the_whole(swept, tmp_path):
    whole = figures.accuracies(runs := swept("DebugDigits"))
    figures.write("pieces", {})
    for held_out, jobs in grouped(load_runs(runs)[0], lambda run: run.key.test_envs).items():
        assert not any("Avg" in row["test"] for row in figures.read("pieces").values())
        for job in jobs:
            shutil.copytree(job.folder.path, tmp_path / str(held_out) / job.folder.path.name)
        figures.write("pieces", figures.accuracies(tmp_path / str(held_out)), add=True)

    joined, expected = figures.read("pieces")["ASGDRO"], whole["ASGDRO"]
    assert joined["test"].pop("Avg") == pytest.approx(expected["test"].pop("Avg"), abs=2e-3)
    intervals, of_whole = (row.pop("over_examples")["GroupDRO"] for row in (joined, expected))
    del of_whole["Avg"]  # It needs all domains' predictions at once.
    assert intervals == {env: pytest.approx(ends, abs=0.3) for env, ends in of_whole.items()}
    assert joined == {"row": "ASGDRO", **expected}


def test_a_cell_that_has_not_run_is_blank_and_a_misspelt_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    figures.write("begun", {"ERM": {"test": {"S": [50, 50]}, "domains_to_run": ["A"]}})
    assert last_line("methods:\nbegun A Art\nbegun S Sketch\nbegun Avg Mean") == "| ERM |  | 50.0 ± 0.0 |  |"
    with pytest.raises(KeyError, match="Art"):
        last_line("methods: begun Art Art")


def test_each_trial_keeps_its_own_winner(tmp_path):
    for trial, draw in product((0, 1), repeat=2):
        record = domain_record(lambda *_, wins=trial == draw: 0.5 + wins / 4)
        job = {"trial_seed": trial, "hparams_seed": draw, "test_envs": [0], "hparams": {"lr": draw + 1}}
        write_run(tmp_path / f"{trial}_{draw}", [record], **job)
    [winners] = figures.accuracies(tmp_path)["ASGDRO"]["winner"].values()
    assert winners == [{"lr": 1}, {"lr": 2}]


def test_validation_scores_need_no_test_split_but_a_finished_run(asgdro, tmp_path):
    rows = "".join(f"{i % 2},{i % 2},{i // 2 % 2},{'train' if i < 8 else 'val'}\n" for i in range(16))
    (table := tmp_path / "t.csv").write_text(f"x,label,group,split\n{rows}")
    run = tmp_path / "run"
    asgdro("train", "--dataset", table, "--feature_columns", "x", "--steps", 2, "--output_dir", run)
    best = max(
        json.loads(line)["val_worst_group_acc"] for line in (run / "results.jsonl").read_text().splitlines()
    )
    assert figures.validation_scores(run)["ASGDRO"]["worst_group_acc"] == [100 * best]
    (run / "done").unlink()
    with pytest.raises(SystemExit, match="one finished sweep"):
        figures.validation_scores(run)


def test_the_hessian_table_has_the_commands_figures(asgdro, swept, tmp_path):
    command = ["hessian", swept("ColoredDigits"), "--samples", 8, "--groups", "--format"]
    (tmp_path / "measured.json").write_text(asgdro(*command, "json").out)
    figures.write("flatness", figures.eigenvalues(tmp_path / "measured.json"))
    pools = "".join(f"\nflatness {pool} {pool}" for pool in ("majority", "minority", "all"))
    made, printed = last_line(f"methods:{pools}"), asgdro(*command, "markdown").out.splitlines()[-1]
    assert made.split("|")[1] == printed.split("|")[1]
    largest = numbers_in(printed)[:6]
    assert numbers_in(made)[::2] == pytest.approx(largest[::2], rel=0.01)
    assert numbers_in(made)[1::2] == pytest.approx(largest[1::2], rel=0.1, abs=0.01)
    assert str(tmp_path) not in (tmp_path / "flatness.jsonl").read_text()


def test_the_manual_has_every_file_and_its_figures():
    manual = "".join(path.read_text(encoding="utf-8") for path in page.PAGES)
    named = {file for found in page.TABLE.finditer(manual) for file, _, _ in page.requests_in(found[3])}
    assert named == {file.stem for file in figures.FOLDER.glob("*.jsonl")}
    assert page.with_tables(manual) == manual
