"""Every run is counted in the right row, or named with the reason."""

import json
import os

import pytest

from asgdro_plugin.reports.results import build_report
from tests.reports.synthetic import domain_record, split_record, write_run

SCORES = domain_record(lambda *_: 0.5)


def test_every_folder_is_counted_or_named(asgdro, tmp_path):
    write_run(tmp_path / "counted", [SCORES], test_envs=[0])
    only_out = {key: score for key, score in SCORES.items() if "out" in key}
    cases = {
        "holds out no domain": ([SCORES], {}),
        "holds out two domains": ([SCORES], {"test_envs": [0, 1]}),
        "holds out 3 domains": ([SCORES], {"test_envs": [0, 1, 2]}),
        "was made with OoD-Bench's --val_envs": ([only_out], {"test_envs": [0], "val_envs": [1]}),
        "has a record without env0_in_acc": ([only_out, SCORES], {"test_envs": [0]}),
        "has a record without selection_keys": ([{"loss": 1}], {}),
        "comes from a fork of the SWAD family": ([{}], {"test_envs": [[0]], "real_test_envs": [0]}),
    }
    for number, (records, args) in enumerate(cases.values()):
        write_run(tmp_path / str(number), records, **args)
    (tmp_path / "model_only").mkdir()
    (tmp_path / "model_only" / "model.pkl").touch()
    printed = asgdro("report", tmp_path)
    assert [reason for i, reason in enumerate(cases) if f"{tmp_path}/{i} {reason}" not in printed.err] == []
    assert ("model_only is unfinished" in printed.err, "/counted" in printed.err) == (True, False)


@pytest.mark.parametrize(
    ("steps", "recorded", "is_done_older", "is_finished"),
    [
        (201, [0, 100, 200, 0, 100], False, False),
        (201, [0, 100, 200, 0, 100, 200], True, True),
        (201, [0], False, False),
        (None, [0, 5000, 0, 300], False, False),
        (None, [0, 300], True, False),
        (None, [0, 5000], True, True),
        (None, [0, 300], False, True),
    ],
)
def test_an_old_done_does_not_finish_the_hosts_new_attempt(
    tmp_path, steps, recorded, is_done_older, is_finished
):
    write_run(
        tmp_path / "a", [SCORES | {"step": n, "mem_gb": 0} for n in recorded], test_envs=[0], steps=steps
    )
    if is_done_older:
        os.utime(tmp_path / "a" / "done", (0, 0))
    assert list(build_report(tmp_path).left_out.values()) == ["is unfinished"] * (not is_finished)


def with_hparams(folder, given, **args):
    write_run(folder, [split_record(0.5, 0.5)], hparams={"lr": 1, "rho": 1} | given, **args)
    path = folder / "results.jsonl"
    record = json.loads(path.read_text())
    record["args"]["hparams"] = json.dumps(given)
    path.write_text(json.dumps(record))


def test_the_warning_names_the_setting_that_trials_differ_in(tmp_path):
    for name, (trial, given) in enumerate(
        [(0, {"rho": 2}), (0, {"rho": 3}), (1, {"rho": 2}), (1, {"rho": 3})]
    ):
        with_hparams(tmp_path / str(name), given | ({"lr": 2} if name == 3 else {}), trial_seed=trial)
    (note,) = build_report(tmp_path).notes
    assert "same settings (lr)" in note


def test_a_missing_draw_is_not_blamed_on_the_grid(tmp_path):
    for name, (trial, draw, rho) in enumerate([(0, 0, 2), (0, 0, 3), (0, 1, 2), (1, 0, 2), (1, 0, 3)]):
        with_hparams(tmp_path / str(name), {"rho": rho}, trial_seed=trial, hparams_seed=draw)
    assert "same settings (hparams_seed)" in build_report(tmp_path).notes[0]


@pytest.mark.parametrize(
    ("given", "args", "note"),
    [
        ({}, {"steps": 9}, "differ in steps (ASGDRO unset, ERM 9)"),
        ({}, {"groupby": ["a", "b"]}, "differ in groupby (ASGDRO unset, ERM a b)"),
        ({"image_size": 32}, {}, "differ in image_size (ASGDRO unset, ERM 32)"),
        ({"lr": 5, "sampler": "uniform"}, {}, None),
    ],
)
def test_algorithms_of_one_table_that_ran_under_other_conditions(tmp_path, given, args, note):
    with_hparams(tmp_path / "a", {})
    with_hparams(tmp_path / "b", given, algorithm="ERM", **args)
    report = build_report(tmp_path)
    assert {(cell.dataset, cell.title) for cell in report.cells} == {("PACS", "ERM"), ("PACS", "ASGDRO")}
    assert report.notes == ([f"PACS: the algorithms {note}."] if note else [])


def test_only_the_domains_asked_for_are_shown(asgdro, tmp_path):
    write_run(tmp_path / "a", [SCORES], test_envs=[2])
    table = asgdro("report", tmp_path, "--format", "markdown").out
    assert ("| Algorithm | P |\n" in table, "no runs" in table) == (True, False)


def test_runs_without_a_fingerprint_from_two_folders_are_pointed_out(tmp_path):
    for trial in (0, 1):
        write_run(tmp_path / str(trial), [SCORES], test_envs=[0], trial_seed=trial, data_dir=f"/data{trial}")
    (note,) = build_report(tmp_path).notes
    assert "/data0; /data1" in note
