import json
import shutil

import pytest
import torch

from asgdro_plugin.methods.schedule import Schedule
from tests.methods.clip.tiny import pretrain_on_upright_digits
from tests.support import load_data, read_records

FAMILY = ["CLIP", "DPLCLIP", "DPLCLIP_GroupDRO", "DPLCLIP_ASGDRO"]


@pytest.fixture
def train(asgdro, tiny_clip, tmp_path):
    def call(dataset, algorithm, *flags, status=0, **hparams):
        hparams = json.dumps({"clip_backbone": tiny_clip, "mlp_width": 64, **hparams})
        flags += ("--hparams", hparams, "--output_dir", tmp_path / "runs" / algorithm)
        printed = asgdro("train", "--dataset", dataset, "--algorithm", algorithm, *flags, status=status)
        return printed.err if status else read_records(tmp_path / "runs" / algorithm)

    return call


@pytest.fixture(scope="module")
def digit_clip(tmp_path_factory):
    return pretrain_on_upright_digits(tmp_path_factory.mktemp("digit_clip"))


@pytest.mark.parametrize(("held_out", "trained"), [(1, 2), (2, 1)])
def test_prompts_beat_zero_shot_on_shifted_digits(train, digit_clip, held_out, trained):
    """On new images of a rotation that the prompts trained on. docs/results.md has the held-out one too."""
    hparams = {"clip_backbone": digit_clip, "optimizer": "adam"}
    last = {name: train("DebugDigits", name, "--test_envs", held_out, **hparams)[-1] for name in FAMILY}
    for key in (f"env{trained}_out_acc", f"env{held_out}_in_acc"):
        print(key, {name: round(100 * record[key], 1) for name, record in last.items()})
    zero_shot, *prompted = (record[f"env{trained}_out_acc"] for record in last.values())
    assert min(prompted) > zero_shot + 0.03


@pytest.mark.parametrize("dataset", ["camelyon17", "fmow", "waterbirds", "celebA", "iwildcam", "rxrx1"])
def test_wilds_images(train, wilds_data, dataset):
    (record, *_) = train(dataset, "DPLCLIP_ASGDRO", "--data_dir", wilds_data, "--steps", 1, batch_size=4)
    hparams = record["hparams"]
    assert (hparams["domain_tokens"], hparams["pretrained"], hparams["optimizer"]) == (
        "train_mean",
        True,
        "sgd",
    )
    assert "backbone" not in hparams
    assert 0 <= record["test_acc"] <= 1


def test_regression_is_refused(train, wilds_data):
    assert "classify images" in train("poverty", "DPLCLIP", "--data_dir", wilds_data, status=2)


def test_a_prompts_domain_never_reveals_the_class(wilds_data):
    assert load_data("waterbirds", data_dir=wilds_data).task.domain_of_group == (0, 1, 0, 1)
    assert load_data("waterbirds", data_dir=wilds_data, groupby=("y",)).task.domain_of_group == (0, 0)
    assert load_data("camelyon17", data_dir=wilds_data).task.domain_of_group == (0, 1, 2)
    data = load_data("ColoredDigits")
    colours = data.train.source.load(data.train.rows).sum((2, 3)).argmax(1)
    assert torch.equal(torch.tensor(data.task.domain_of_group)[data.train.groups], colours)


def test_batch_statistics_are_not_a_standard_submission(train, asgdro, wilds_data, tmp_path):
    train("fmow", "DPLCLIP", "--data_dir", wilds_data, "--steps", 1, domain_tokens="batch", batch_size=2)
    assert (
        "statistics of the test batch"
        in asgdro("wilds", "submit", tmp_path / "runs", "--output_dir", tmp_path / "e").err
    )


def test_cache_dir_flag_and_exact_resumption(train, tiny_pacs, tmp_path, cache_dir, monkeypatch):
    flags = ("--data_dir", tiny_pacs, "--steps", 5, "--checkpoint_freq", 2, "--cache_dir", tmp_path / "mine")
    whole = train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean")
    assert (bool(list((tmp_path / "mine").rglob("*.npz"))), list(cache_dir.iterdir())) == (True, [])
    shutil.rmtree(tmp_path / "runs")
    with monkeypatch.context() as patch:
        evaluates = Schedule.evaluates_after
        patch.setattr(
            Schedule, "evaluates_after", lambda self, step: 1 / (3 - step) and evaluates(self, step)
        )
        with pytest.raises(ZeroDivisionError):
            train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean")
    assert train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean") == whole
