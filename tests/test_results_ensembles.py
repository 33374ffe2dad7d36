"""Votes and joined features, against each run's own model."""

import json

import numpy as np
import pytest
import torch

from asgdro_plugin.training.stored import read_run
from benchmarks.results import ensembles
from tests.support import write_image


def validation_outputs(path, network=lambda run: run.method):
    run = read_run(path, "selected")
    split = run.data().evaluation["val"]
    with torch.no_grad():
        return network(run)(split.source.load(split.rows)), split


def test_votes_score_the_majority_of_the_selected_models(asgdro, tmp_path):
    flags = ["--algorithms", "ASGDRO", "--steps", 30, "--n_hparams", 1, "--n_trials", 3]
    asgdro("sweep", "launch", "--datasets", "ColoredDigits", *flags, "--output_dir", tmp_path)
    outputs, splits = zip(*map(validation_outputs, sorted(tmp_path.glob("*trial*"))), strict=True)
    is_right = np.array([each.argmax(1) == splits[0].targets for each in outputs])

    scores = ensembles.votes(tmp_path, 3)
    assert scores["ASGDRO: one head"]["acc"] == pytest.approx(100 * is_right.mean(1), abs=1e-3)
    assert scores["ASGDRO: 3 heads vote"]["acc"] == pytest.approx(
        [100 * (is_right.sum(0) >= 2).mean()], abs=1e-3
    )
    assert scores["ASGDRO: 3 heads vote"]["acc"][0] not in scores["ASGDRO: one head"]["acc"]
    with pytest.raises(SystemExit, match="a multiple of 2"):
        ensembles.votes(tmp_path, 2)


def test_joined_features_are_each_encoders_own_and_leave_out_the_test_split(asgdro, tmp_path):
    splits = ["train"] * 8 + ["val"] * 4 + ["test"] * 4
    for i in range(len(splits)):
        write_image(tmp_path / f"{i}.png", 10 * i)
    rows = "".join(f"{i}.png,{i % 2},{i // 2 % 2},{split}\n" for i, split in enumerate(splits))
    (tmp_path / "t.csv").write_text(f"path,label,group,split\n{rows}")
    runs = [tmp_path / "8", tmp_path / "16"]
    for run in runs:
        hparams = json.dumps({"backbone": "small_cnn", "image_size": int(run.name), "trainable_blocks": 0})
        asgdro(
            "train", "--dataset", tmp_path / "t.csv", "--hparams", hparams, "--steps", 1, "--output_dir", run
        )

    joined = ensembles.joined_features(runs)
    own = [validation_outputs(run, lambda run: run.method.network[0].network.encode)[0] for run in runs]
    np.testing.assert_allclose(joined["features"][8:], torch.cat(own, 1), atol=1e-5)
    assert joined["split"].tolist() == [0] * 8 + [1] * 4
    assert joined["label"].tolist() == [0, 1] * 6
    assert joined["group"].tolist() == [0, 0, 1, 1] * 3
