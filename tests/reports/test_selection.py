import json

import numpy as np
import pytest

from asgdro_plugin.reports.results import build_report
from asgdro_plugin.seeding import job_seed
from tests.reports.synthetic import domain_record, split_record, write_run, write_sweep


@pytest.mark.host
@pytest.mark.parametrize("seed", range(3))
def test_cells_equal_the_hosts_under_all_three_rules(host, tmp_path, seed):
    write_sweep(tmp_path, seed)
    groups = host.reporting.get_grouped_records(host.reporting.load_records(str(tmp_path)))
    rules = {
        "training_domain": host.model_selection.IIDAccuracySelectionMethod,
        "leave_one_out": host.model_selection.LeaveOneOutSelectionMethod,
        "oracle": host.model_selection.OracleSelectionMethod,
    }
    expected = {}
    for rule, method in rules.items():
        for group in sorted(groups, key=lambda group: group["trial_seed"]):
            if (accuracy := method.sweep_acc(group["records"])) is not None:
                key = (rule, group["algorithm"], "ACPS"[group["test_env"]])
                expected.setdefault(key, []).append(100 * accuracy)
    cells = [cell for cell in build_report(tmp_path).cells if cell.test_env != "Avg"]
    assert {(cell.selection, cell.title, cell.test_env): cell.values for cell in cells} == expected


def test_standard_error_and_single_trials(tmp_path, asgdro):
    for trial, score in enumerate([0.80, 0.82, 0.84]):
        write_run(
            tmp_path / f"a{trial}", [domain_record(lambda *_, s=score: s)], trial_seed=trial, test_envs=[0]
        )
    write_run(tmp_path / "c", [domain_record(lambda *_: 0.7)], test_envs=[1])
    table = asgdro("report", tmp_path).out
    assert "82.0 ± 0.9 | 70.0 (1 trial)\n" in table
    first, second = json.loads(asgdro("report", tmp_path, "--format", "json").out)[:2]
    names = {
        "dataset": "PACS",
        "algorithm": "ASGDRO",
        "selection": "training_domain",
        "test_env": "A",
        "metric": "acc",
    }
    assert first == {
        **names,
        "mean": pytest.approx(82),
        "stderr": pytest.approx(0.9428, abs=1e-4),
        "trials": 3,
        "variant": "ASGDRO",
        "note": "",
        "worst_group_size": None,
        "interval_low": None,
        "interval_high": None,
    }
    assert (second["stderr"], second["trials"]) == (None, 1)


def worst_group_values(root):
    (cell,) = [cell for cell in build_report(root).cells if cell.metric == "worst_group_acc"]
    return np.round(cell.values).tolist()


def test_fixed_splits_are_selected_on_validation_alone(tmp_path):
    write_run(tmp_path / "a", [split_record(0.5, 0.99), split_record(0.7, 0.6), split_record(0.7, 0.9)])
    write_run(
        tmp_path / "b", [split_record(0.6, 1.0)], hparams_seed=1, seed=job_seed("PACS", "ASGDRO", [], 1, 0)
    )
    assert worst_group_values(tmp_path) == [60]


def test_runs_that_differ_in_seed_alone_are_separate_trials(tmp_path):
    for seed, score in enumerate([0.5, 0.6, 0.7]):
        write_run(tmp_path / str(seed), [split_record(score, score)], seed=seed)
    assert worst_group_values(tmp_path) == [50, 60, 70]


def test_unfinished_runs_are_named_and_not_scored(tmp_path, asgdro):
    write_run(tmp_path / "whole", [split_record(0.5, 0.5)])
    write_run(tmp_path / "killed", [split_record(0.9, 0.9)], done=False, trial_seed=1)
    (tmp_path / "link").symlink_to(tmp_path / "whole")
    assert "killed is unfinished" in asgdro("report", tmp_path).err
    assert worst_group_values(tmp_path) == [50]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_saved_by_an_editor(tmp_path, encoding):
    write_run(tmp_path / "a", [split_record(0.9, 0.4), split_record(0.5, 0.5)])
    path = tmp_path / "a" / "results.jsonl"
    path.write_text(path.read_text() + "\n", encoding=encoding, newline="\r\n")
    assert worst_group_values(tmp_path) == [40]


def test_only_the_last_attempt_of_a_repeated_job_counts(tmp_path):
    write_run(tmp_path / "a", [split_record(0.9, 0.9), {**split_record(0.5, 0.5), "step": 0}])
    assert worst_group_values(tmp_path) == [50]


def test_unlike_runs_are_not_averaged_silently(tmp_path):
    for trial, steps in enumerate([61, 2]):
        write_run(tmp_path / str(trial), [split_record(0.5, 0.5)], trial_seed=trial, steps=steps)
    write_run(tmp_path / "pair", [domain_record(lambda *_: 0.5)], dataset="VLCS", test_envs=[0, 1])
    report = build_report(tmp_path)
    assert {cell.title for cell in report.cells} == {"ASGDRO (steps 2)", "ASGDRO (steps 61)"}
    assert ("same settings (steps)" in report.notes[0], list(report.left_out)) == (True, [tmp_path / "pair"])


def test_a_whole_sweep_has_no_caveats(tmp_path):
    write_sweep(tmp_path, 0, missing=0)
    assert build_report(tmp_path).notes == []


def test_a_tuning_run_competes_with_its_own_seed_and_is_pointed_out(tmp_path):
    for seed in range(3):
        write_run(tmp_path / str(seed), [split_record(0.5, 0.5)], seed=seed)
    write_run(tmp_path / "tuning", [split_record(0.9, 0.9)], seed=2, steps=9)
    assert worst_group_values(tmp_path) == [50, 50, 90]
    assert "mix unlike runs" in build_report(tmp_path).notes[0]


def test_an_average_over_uneven_trials_has_no_error_and_uneven_searches_are_named(tmp_path, asgdro):
    for trial, env in [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2), (1, 3), (2, 0)]:
        write_run(
            tmp_path / f"{trial}{env}", [domain_record(lambda *_: 0.8)], trial_seed=trial, test_envs=[env]
        )
    for draw, score in enumerate([0.5, float("nan")]):
        records = [domain_record(lambda *_, score=score: score)]
        write_run(tmp_path / f"erm{draw}", records, algorithm="ERM", hparams_seed=draw, test_envs=[0])
    printed = asgdro("report", tmp_path, "--selection", "training_domain")
    assert ("80.0 (uneven trials)" in printed.out, "nan" in printed.out) == (True, False)
    assert "random draws (ASGDRO 1, ERM 2)" in printed.err


def test_scores_saved_as_text_count_as_damage(tmp_path, asgdro):
    write_run(tmp_path / "a", [split_record("0.5", "0.5")])
    assert "Record 1 of" in asgdro("report", tmp_path, status=2).err
