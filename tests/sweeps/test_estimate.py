import json
import re

import pytest

from asgdro_plugin.sweeps import estimate, timing
from tests.support import write_pictures

FLAGS = ["--algorithms", "ERM", "--n_hparams", 1, "--n_trials", 2, "--workers", 1]


def launch(asgdro, folder, dataset, *flags):
    return asgdro(
        "sweep", "launch", "--datasets", dataset, *FLAGS, *flags, "--output_dir", folder / "out"
    ).err


def test_the_disk_space_is_near_what_a_sweep_takes(asgdro, tmp_path):
    flags = ["--steps", 3, "--checkpoint_freq", 1]
    said = launch(asgdro, tmp_path, "ColoredDigits", *flags, "--dry_run")
    assert not (tmp_path / "out").exists()
    number, unit = re.search(r"would hold about ([\d.]+) (\w)B", said).groups()
    asgdro(
        "train", "--dataset", "ColoredDigits", "--algorithm", "ERM", *flags, "--output_dir", tmp_path / "run"
    )
    taken = 2 * sum(file.stat().st_size for file in (tmp_path / "run").iterdir())
    assert float(number) * {"k": 1e3, "M": 1e6}[unit] == pytest.approx(taken, rel=0.2)


def test_the_time_counts_steps_scoring_and_one_encoding(asgdro, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_timed", lambda work: (0, work()))
    monkeypatch.setattr(timing, "_round", lambda *_: timing._Round(60, 30, 15, 1000))
    hparams = json.dumps({"backbone": "small_cnn", "trainable_blocks": 0, "min_group_size": 1})
    flags = ["--steps", 5, "--checkpoint_freq", 2, "--hparams", hparams, "--dry_run"]
    said = launch(asgdro, tmp_path, write_pictures(tmp_path), *flags)
    # Two jobs of 5 steps, which score 16 examples three times, and 32 examples to encode
    assert f"about {2 * (5 + 3 * 16 / 2) + 32 / 4:.0f} minutes" in said
    assert "the feature cache 32.0 kB" in said


def test_a_long_estimate_stops_and_says_what_it_covers(asgdro, tmp_path, monkeypatch):
    clock = iter([0, 0, 1000])
    monkeypatch.setattr(estimate, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    flags = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "ASAM", "--n_hparams", 1, "--dry_run"]
    assert "The 3 of them that there" in asgdro("sweep", "launch", *flags, "--output_dir", tmp_path).err


def test_without_the_data_the_jobs_are_still_listed(asgdro, tmp_path):
    assert "no estimate of time and disk space: --data_dir is missing" in launch(
        asgdro, tmp_path, "PACS", "--dry_run"
    )
    assert "estimate" not in launch(asgdro, tmp_path, "ColoredDigits", "--command_launcher", "dummy")
