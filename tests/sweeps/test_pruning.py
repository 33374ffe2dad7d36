import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.folder_store import FolderStore
from asgdro_plugin.runs.pruning import is_behind, should_prune
from asgdro_plugin.sweeps.expansion import winner_among
from tests.support import LISTING, assert_same_run, read_records


def test_twenty_draws_take_under_two_fifths_of_the_steps_and_keep_the_best():
    random, shares = np.random.default_rng(0), []
    for _ in range(10):
        qualities, curves = random.random(20), []
        for quality in qualities:
            curve = []
            while len(curve) < 10 and not (curve and is_behind(curve, curves)):
                curve.append((10 * len(curve) + 10, quality * (len(curve) + 1)))
            curves.append(curve)
        assert len(curves[qualities.argmax()]) == 10
        shares.append(sum(map(len, curves)) / 200)
    assert np.mean(shares) < 0.4


def test_a_draw_is_judged_from_its_phase_and_against_its_own_row_and_trial(tmp_path):
    def judged(name, score, steps_done, start=0, **flags):
        (tmp_path / name).mkdir(exist_ok=True)
        records = [{"step": n, "v": score, "selection_keys": ["v"]} for n in range(9, steps_done, 10)]
        return should_prune(
            Job(dataset="", output_dir=tmp_path / name, **{"prune": "a"} | flags), records, start, 100
        )

    assert not judged("good", 0.9, 50)
    assert [judged("late", 0.1, done, start=50) for done in (10, 50, 60)] == [False, False, True]
    assert [judged("other", 0.1, 10, **flags) for flags in ({"prune": "b"}, {"trial_seed": 1}, {})] == [
        False,
        False,
        True,
    ]
    (tmp_path / "late").rmdir()
    RunFolder(tmp_path / "good").mark_failed(True)
    assert not judged("other", 0.1, 10)


def test_a_pruned_sweep(asgdro, tmp_path):
    flags = ["--datasets", "DebugDigits", "--algorithms", "ERM", "ASGDRO", "--test_envs", 0, "--n_trials", 1]
    flags += [
        "--steps",
        40,
        "--checkpoint_freq",
        10,
        "--grid",
        '{"lr": [0.003, 0]}',
        "--workers",
        1,
        "--prune",
    ]
    flags += ["--hparams", '{"batch_size": 16, "score_selection_only": true}', "--output_dir", tmp_path]
    assert asgdro("sweep", "launch", *flags).out == "4 jobs: 4 done\n"
    assert asgdro("sweep", "launch", *flags).err.startswith("4 jobs: 4 done")
    ends = [read_records(run)[-1] for run in tmp_path.glob("Debug*")]
    assert {(end["hparams"]["lr"], end["step"], "pruned" in end) for end in ends} == {
        (0.003, 39, False),
        (0, 10, True),
    }
    printed = asgdro("report", tmp_path, "--format", "json")
    rows = json.loads(printed.out)
    assert [(row["selection"], row["note"]) for row in rows] == [("training_domain", "pruned search")] * 2
    assert ("was pruned" in printed.err, "ASGDRO 1 of 2, ERM 1 of 2" in printed.err) == (True, True)
    assert "would bias" in asgdro("report", tmp_path, "--selection", "oracle", status=2).err
    pairs = ["--datasets", "DebugDigits", "--prune", "--output_dir", tmp_path]
    assert "Add --single_test_envs" in asgdro("sweep", "launch", *pairs, status=2).err


def test_a_pruned_draw_never_wins_and_a_new_value_meets_the_same_rivals(asgdro, tmp_path):
    flags = ["--datasets", "DebugDigits", "--algorithms", "ERM", "--test_envs", 0, "--steps", 40, "--prune"]
    flags += ["--checkpoint_freq", 10, "--n_trials", 1, "--workers", 1, "--output_dir", tmp_path / "runs"]

    def cohorts(grid):
        commands = asgdro("sweep", "launch", *flags, "--grid", json.dumps({"lr": grid}), LISTING).out
        return set(re.findall(r"--prune (\S+)", commands))

    assert len(cohorts([0.003, 0]) | cohorts([1e-6, 0.003, 0])) == 1
    asgdro("sweep", "launch", *flags, "--grid", '{"lr": [0.003, 0]}')
    (leader,) = (run for run in (tmp_path / "runs").glob("Debug*") if "pruned" not in read_records(run)[-1])
    jobs = [SimpleNamespace(folder=run) for run in (tmp_path / "runs").glob("Debug*")]
    assert winner_among(jobs).folder == leader
    (leader / "done").unlink()
    RunFolder(leader).mark_failed(True)
    assert winner_among(jobs) is None
    assert "has no winner" in asgdro("report", tmp_path / "runs", status=2).err


def test_a_run_that_was_killed_as_it_was_pruned_stays_pruned(asgdro, tmp_path, monkeypatch):
    def train(name, rate, status=0):
        flags = [
            "--steps",
            40,
            "--checkpoint_freq",
            20,
            "--hparams",
            json.dumps({"lr": rate}),
            "--prune",
            "a",
        ]
        return asgdro(
            "train", "--dataset", "ColoredDigits", *flags, "--output_dir", tmp_path / name, status=status
        )

    def save_and_die(store, state, save=FolderStore.save):
        save(store, state)
        if state.is_pruned:
            raise KeyboardInterrupt

    train("good", 0.01)
    train("whole", 0)
    with monkeypatch.context() as patched:
        patched.setattr(FolderStore, "save", save_and_die)
        train("killed", 0, status=130)
    assert "Pruned after step 20" in train("killed", 0).out
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize(
    ("algorithm", "hparams", "start"),
    [
        ("IRM", {"irm_penalty_anneal_iters": 70}, 70),
        ("PDE", {}, 50),
        ("DFR", {}, 99),
        ("ASAM", {"sharpness_start": 0.75}, 77),
    ],
)
def test_each_phase_is_waited_for(algorithm, hparams, start):
    from asgdro_plugin.runs.plan import plan

    checked = plan(
        Job(
            dataset="ColoredDigits",
            algorithm=algorithm,
            steps=100,
            hparams=json.dumps(hparams),
            output_dir="none",
        )
    )
    assert checked.algorithm.first_judged(checked.schedule(checked.dataset.load(checked.request))) == start
