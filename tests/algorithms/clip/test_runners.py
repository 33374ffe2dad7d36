import json

import pytest
import torch
from PIL import Image

from asgdro_plugin import load_run
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.runs.stored import read_run
from tests.algorithms.clip.tiny import pretrain_on_upright_digits
from tests.support import assert_same_run, load_data, read_records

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


def test_prompts_beat_zero_shot_on_a_rotation_that_they_trained_on(train, digit_clip):
    hparams = {"clip_backbone": digit_clip, "optimizer": "adam"}
    zero_shot, *prompted = (train("DebugDigits", name, "--test_envs", 1, **hparams)[-1] for name in FAMILY)
    assert min(record["env2_out_acc"] for record in prompted) > zero_shot["env2_out_acc"] + 0.03


def test_a_plugin_builds_on_the_prompts(train, plugin, tiny_pacs):
    plugin(
        "from asgdro_plugin.plugins import DPLCLIP_ASGDRO, register_algorithm\n"
        "@register_algorithm\n"
        "class Doubled(DPLCLIP_ASGDRO):\n"
        "    def losses(self, method, outputs, targets):\n"
        "        return 2 * super().losses(method, outputs, targets)\n"
    )
    usual, doubled = (
        train("PACS", name, "--data_dir", tiny_pacs, "--steps", 1, groupdro_eta=0)[0]["loss"]
        for name in ("DPLCLIP_ASGDRO", "Doubled")
    )
    assert doubled == pytest.approx(2 * usual, rel=1e-4)


@pytest.mark.parametrize("dataset", ["camelyon17", "fmow", "waterbirds", "celebA", "iwildcam", "rxrx1"])
def test_wilds_images_are_scored_as_the_plain_model_scores_their_files(train, wilds_data, tmp_path, dataset):
    (record,) = train(dataset, "DPLCLIP_ASGDRO", "--data_dir", wilds_data, "--steps", 1, batch_size=4)
    expected = {"domain_tokens": "train_mean", "pretrained": True, "optimizer": "sgd", "backbone": None}
    assert {name: record["hparams"].get(name) for name in expected} == expected
    run = read_run(tmp_path / "runs" / "DPLCLIP_ASGDRO", "selected")
    data, clip = run.data(), run.method.clip
    test = data.evaluation["test"]
    images = torch.stack(
        [clip.preprocess(Image.open(test.source.paths[row]).convert("RGB")) for row in test.rows]
    )
    embeddings = clip.model.encode_image(images)
    cached = run.method.prepare(data).evaluation["test"]
    torch.testing.assert_close(cached.source.load(cached.rows), embeddings, atol=1e-4, rtol=0)
    assert record["test_acc"] == pytest.approx(
        (run.method(embeddings).argmax(1) == test.targets).float().mean().item()
    )


def test_a_loaded_runs_network_takes_pictures(train, tiny_pacs, tmp_path):
    train("PACS", "DPLCLIP", "--data_dir", tiny_pacs, "--steps", 2, weight_average=True)
    model = load_run(tmp_path / "runs" / "DPLCLIP")
    assert model.network(model.preprocess(sorted(tiny_pacs.rglob("*.png"))[:3])).shape == (3, 2)


def test_regression_is_refused(train, wilds_data):
    assert "classify images" in train("poverty", "DPLCLIP", "--data_dir", wilds_data, status=2)


def test_a_prompts_domain_never_reveals_the_class(wilds_data):
    assert load_data("waterbirds", data_dir=wilds_data).task.domain_of_group == (0, 1, 0, 1)
    assert load_data("waterbirds", data_dir=wilds_data, groupby=("y",)).task.domain_of_group == (0, 0)
    assert load_data("camelyon17", data_dir=wilds_data).task.domain_of_group == (0, 1, 2)
    data = load_data("ColoredDigits")
    colours = data.train.source.load(data.train.rows).sum((2, 3)).argmax(1)
    assert torch.equal(torch.tensor(data.task.domain_of_group)[data.train.groups], colours)


@pytest.mark.parametrize("tokens", ["batch", "train_mean"])
def test_only_batch_statistics_make_a_submission_non_standard(train, asgdro, wilds_data, tmp_path, tokens):
    train("fmow", "DPLCLIP", "--data_dir", wilds_data, "--steps", 1, domain_tokens=tokens, batch_size=2)
    warnings = asgdro("wilds", "submit", tmp_path / "runs", "--output_dir", tmp_path / "e").err
    assert ("statistics of the test batch" in warnings) == (tokens == "batch")


def test_the_cache_goes_where_the_flag_says(train, tiny_pacs, tmp_path, cache_dir):
    train("PACS", "CLIP", "--data_dir", tiny_pacs, "--cache_dir", tmp_path / "mine")
    assert (bool(list((tmp_path / "mine").rglob("*.shard"))), list(cache_dir.iterdir())) == (True, [])


def test_a_stopped_run_resumes_to_the_same_records_and_weights(train, tiny_pacs, tmp_path, monkeypatch):
    flags, folder = (
        ("--data_dir", tiny_pacs, "--steps", 5, "--checkpoint_freq", 2),
        tmp_path / "runs" / "DPLCLIP_ASGDRO",
    )
    train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean")
    whole = folder.rename(tmp_path / "whole")
    with monkeypatch.context() as patch:
        evaluates = Schedule.evaluates_after
        patch.setattr(
            Schedule, "evaluates_after", lambda self, step: 1 / (3 - step) and evaluates(self, step)
        )
        with pytest.raises(ZeroDivisionError):
            train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean")
    train("PACS", "DPLCLIP_ASGDRO", *flags, domain_tokens="train_mean")
    assert "resuming at step 3" in (folder / "train.log").read_text()
    assert_same_run(folder, whole)
