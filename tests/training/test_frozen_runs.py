"""Runs on a frozen encoder, from the defaults to analysis."""

import json
import os
import signal

import pytest
import torch

from asgdro_plugin import load_run
from asgdro_plugin.config.flags import Job
from asgdro_plugin.models.frozen import WhollyFrozen
from asgdro_plugin.runs.plan import plan
from tests.datasets.wilds.layouts import NOUNS
from tests.support import assert_same_run, forked, read_records, start, wait_until, write_image

SMALL = {"backbone": "small_cnn", "image_size": 8, "batch_size": 8, "lr": 0.01}


@pytest.fixture
def images(tmp_path):
    for i in range(40):
        write_image(tmp_path / "img" / f"{i}.png", [200, 50][i % 2])
    rows = "".join(f"img/{i}.png,{i % 2},{i // 20}\n" for i in range(40))
    (tmp_path / "images.csv").write_text(f"path,label,group\n{rows}")
    return tmp_path / "images.csv"


@pytest.fixture
def texts(tmp_path):
    rows = [
        f"{noun} is {'very ' * i}{y},{y},{i % 2}\n" for i, noun in enumerate(NOUNS) for y in ("awful", "good")
    ]
    (tmp_path / "texts.csv").write_text("text,label,group\n" + "".join(rows))
    return tmp_path / "texts.csv"


def command(dataset, folder, *flags, steps=8, **hparams):
    flags += ("--steps", steps, "--hparams", json.dumps(hparams), "--output_dir", folder)
    return ["train", "--dataset", dataset, *flags]


@pytest.mark.parametrize("algorithm", ["ASGDRO", "LISA"])
@pytest.mark.parametrize("blocks", [0, 1])
@pytest.mark.parametrize("kind", ["images", "texts"])
def test_cached_and_uncached_runs_agree(asgdro, request, wilds_data, tmp_path, kind, blocks, algorithm):
    table = request.getfixturevalue(kind)
    hparams = SMALL if kind == "images" else {"backbone": str(wilds_data / "text_model")}
    hparams = {**hparams, "trainable_blocks": blocks, "optimizer": "sgd", "lr": 0.1}
    for name, cached in [("uncached", False), ("cold", True), ("warm", True)]:
        said = asgdro(
            *command(table, tmp_path / name, "--algorithm", algorithm, **hparams, feature_cache=cached)
        )
        assert ("Caching the features" in said.out + said.err) == (name == "cold")
    assert_same_run(tmp_path / "cold", tmp_path / "warm")
    models = (torch.load(tmp_path / name / "last.pt")["model"] for name in ("uncached", "cold"))
    torch.testing.assert_close(*models, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("is_fast", [False, True])
def test_the_cache_is_filled_in_channels_last_layout(asgdro, images, tmp_path, monkeypatch, is_fast):
    layouts, encode = set(), WhollyFrozen.encode

    def noting(frozen, inputs):
        if len(inputs) > 2:
            layouts.add(inputs.is_contiguous(memory_format=torch.channels_last))
        return encode(frozen, inputs)

    monkeypatch.setattr(WhollyFrozen, "encode", noting)
    asgdro(*command(images, tmp_path / "run", **SMALL, trainable_blocks=0, fast_paths=is_fast))
    assert layouts == {is_fast}


def test_augmentation_that_was_asked_for_is_applied(asgdro, images, tmp_path):
    for name, asked in [("plain", {}), ("augmented", {"data_augmentation": True})]:
        said = asgdro(*command(images, tmp_path / name, **SMALL, trainable_blocks=0, **asked))
        assert ("with augmentation" if asked else "without augmentation") in said.out + said.err
    assert read_records(tmp_path / "plain")[-1]["loss"] != read_records(tmp_path / "augmented")[-1]["loss"]


def test_a_killed_run_resumes_exactly(asgdro, images, tmp_path):
    def into(name):
        return command(
            images, tmp_path / name, "--checkpoint_freq", 20, steps=300, **SMALL, trainable_blocks=1
        )

    process = start(*into("killed"))
    try:
        wait_until((tmp_path / "killed" / "last.pt").exists)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)
    assert not (tmp_path / "killed" / "done").exists()
    for name in ("killed", "whole"):
        asgdro(*into(name))
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize("blocks", [0, 1])
def test_prediction_and_analysis(asgdro, images, tmp_path, blocks):
    run = tmp_path / "run"
    asgdro(*command(images, run, steps=60, **SMALL, trainable_blocks=blocks))
    predicted = [line.split(",")[1] for line in asgdro("predict", run, images).out.splitlines()[1:]]
    assert predicted == ['"0"', '"1"'] * 20
    model = load_run(run)
    assert model(model.preprocess([tmp_path / "img" / "1.png"])).argmax() == 1
    assert "ASGDRO" in asgdro("hessian", run, "--samples", 8).out
    asgdro("gradcam", run, "--output", tmp_path / "maps.png")
    assert (tmp_path / "maps.png").stat().st_size


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (
            "images",
            {},
            {"backbone": "facebook/dinov2-small", "trainable_blocks": 0, "data_augmentation": False},
        ),
        ("images", {"trainable_blocks": 1}, {"backbone": "facebook/dinov2-small", "lr": 1e-4}),
        ("images", {"backbone": "facebook/dinov2-small"}, {"trainable_blocks": None, "lr": 1e-5}),
        ("images", {"backbone": "resnet18.a1_in1k"}, {"data_augmentation": True, "lr": 2e-3}),
        ("images", {"pretrained": False}, {"backbone": "resnet18.a1_in1k", "trainable_blocks": None}),
        ("texts", {}, {"backbone": "sentence-transformers/all-MiniLM-L6-v2", "trainable_blocks": 0}),
        ("texts", {"backbone": "bert-base-uncased"}, {"trainable_blocks": None, "lr": 3e-5}),
    ],
)
def test_the_defaults(request, kind, given, expected):
    job = Job(dataset=str(request.getfixturevalue(kind)), output_dir="", hparams=json.dumps(given))
    assert {name: plan(job).config.hparams[name] for name in expected} == expected


def test_a_local_backbones_rate_ignores_its_labels(images, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "convnext", "id2label": {"0": "swing"}}')
    job = Job(dataset=str(images), output_dir="", hparams=json.dumps({"backbone": str(tmp_path)}))
    assert plan(job).algorithm.lr == 1e-4


@pytest.mark.parametrize("dataset", ["PACS", "waterbirds"])
def test_a_head_on_a_named_data_set_has_a_heads_rate(dataset):
    settings = plan(Job(dataset=dataset, output_dir="", hparams='{"trainable_blocks": 0}')).algorithm
    assert (settings.optimizer, settings.lr, settings.weight_decay) == ("adamw", 1e-3, 0.01)


@pytest.mark.download
@pytest.mark.parametrize("kind", ["images", "texts"])
def test_no_setting_gives_a_good_model(asgdro, request, tmp_path, kind):
    asgdro("train", "--dataset", request.getfixturevalue(kind), "--output_dir", tmp_path / "run")
    assert read_records(tmp_path / "run")[-1]["test_worst_group_acc"] == 1
    assert (tmp_path / "run" / "selected.pt").stat().st_size < 100_000


@pytest.mark.parametrize("algorithm", ["GroupDRO", "ERM"])
def test_batch_norm_sees_domains_together_or_apart(asgdro, tiny_pacs, tmp_path, algorithm):
    losses, small = {}, {"backbone": "test_resnet", "pretrained": False, "image_size": 64, "batch_size": 2}
    for way in (None, "joint", "per_group"):
        flags = ["--algorithm", algorithm, "--data_dir", tiny_pacs]
        given = {**small, "freeze_bn": False, **({"batch_norm": way} if way else {})}
        asgdro(*command("PACS", tmp_path / str(way), *flags, steps=2, **given))
        losses[way] = read_records(tmp_path / str(way))[-1]["loss"]
    assert losses[None] == losses["joint"]
    assert losses["joint"] != losses["per_group"]


@pytest.mark.host
@pytest.mark.parametrize("algorithm", ["ERM", "CORAL", "ASGDRO"])
def test_inside_domainbed(domainbed_dir, tmp_path, algorithm):
    hparams = json.dumps({"backbone": "small_cnn", "trainable_blocks": 0, "num_workers": 0})
    flags = ["--dataset", "DebugDigits", "--algorithm", algorithm, "--steps", 2, "--hparams", hparams]
    forked("-m", "domainbed.scripts.train", *flags, "--output_dir", tmp_path, cwd=domainbed_dir)
    saved = torch.load(tmp_path / "model.pkl", weights_only=False)["model_dict"]
    assert {tensor.ndim for name, tensor in saved.items() if name.endswith("weight")} == {2}
    assert any(name.endswith("identity") for name in saved)
