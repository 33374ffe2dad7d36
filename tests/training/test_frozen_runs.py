"""Runs on a frozen encoder, from the defaults to analysis."""

import json
import os
import re
import shlex
import signal

import numpy as np
import pytest
import torch
import transformers

from asgdro_plugin import load_run
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.inputs import texts as texts_kind
from asgdro_plugin.features import batching
from asgdro_plugin.features.digests import file_digests, one_look_at_each_file
from asgdro_plugin.models.frozen import WhollyFrozen
from asgdro_plugin.runs.plan import plan
from tests.datasets.wilds.layouts import NOUNS
from tests.models.support import PATCHES, write_model
from tests.support import LISTING, assert_same_run, forked, read_records, start, wait_until, write_image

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


WARM_JOB = """
import sys
from asgdro_plugin.cli.main import main
sys.modules.update(timm=None, transformers=None, open_clip=None)  # So that importing one fails
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_a_job_with_a_full_cache_needs_no_backbones_library(asgdro, request, wilds_data, tmp_path, kind):
    write_model(tmp_path / "images", transformers.Dinov2Config(**PATCHES))
    backbone = tmp_path / "images" if kind == "images" else wilds_data / "text_model"
    table, hparams = request.getfixturevalue(kind), {"backbone": str(backbone), "trainable_blocks": 0}
    hparams |= {"image_size": 32} if kind == "images" else {}
    asgdro(*command(table, tmp_path / "cold", **hparams))
    forked("-c", WARM_JOB, *command(table, tmp_path / "warm", **hparams))
    assert_same_run(tmp_path / "cold", tmp_path / "warm")


def test_a_warm_job_loads_its_encoder_for_new_examples_and_notices_new_weights(asgdro, images, tmp_path):
    write_model(tmp_path / "encoder", transformers.Dinov2Config(**PATCHES))
    hparams = {"backbone": str(tmp_path / "encoder"), "trainable_blocks": 0, "image_size": 32}
    asgdro(*command(images, tmp_path / "first", **hparams))
    write_image(tmp_path / "img" / "0.png", 190)
    assert "features of 1 examples" in asgdro(*command(images, tmp_path / "second", **hparams)).err
    write_model(tmp_path / "encoder", transformers.Dinov2Config(**PATCHES, initializer_range=0.1))
    assert "features of 40 examples" in asgdro(*command(images, tmp_path / "third", **hparams)).err


def test_a_fill_that_skips_unread_tokens_gives_the_plain_features(asgdro, images, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_SIZE", 4)
    write_model(tmp_path / "encoder", transformers.Dinov2Config(**PATCHES))
    hparams = {"backbone": str(tmp_path / "encoder"), "trainable_blocks": 0, "image_size": 32}
    for name, is_fast in [("fast", True), ("plain", False)]:
        asgdro(
            *command(
                images,
                tmp_path / name,
                "--cache_dir",
                tmp_path / f"{name} cache",
                **hparams,
                fast_paths=is_fast,
            )
        )
    found = (torch.load(tmp_path / name / "last.pt")["probabilities"] for name in ("fast", "plain"))
    torch.testing.assert_close(*found, atol=1e-4, rtol=0)


def test_bfloat16_features_have_their_own_cache_and_serve_predictions(asgdro, images, tmp_path):
    found = {}
    for precision in ("float32", "bfloat16"):
        run = tmp_path / precision
        said = asgdro(*command(images, run, **SMALL, trainable_blocks=0, feature_precision=precision))
        assert "Caching the features" in said.err
        saved = torch.load(run / "selected.pt")
        paths = [tmp_path / "img" / f"{row}.png" for row in saved["answers"]["test"]["rows"].tolist()]
        found[precision] = torch.tensor(np.array(list(load_run(run).probabilities(paths))))
        torch.testing.assert_close(found[precision], saved["probabilities"]["test"], atol=1e-5, rtol=0)
    assert 1e-5 < (found["float32"] - found["bfloat16"]).abs().max() < 0.1
    refusal = asgdro(*command(images, tmp_path / "whole", **SMALL, feature_precision="bfloat16"), status=2)
    assert "is for a frozen encoder" in refusal.err


def test_a_sweeps_heads_share_a_process_and_train_as_they_do_alone(asgdro, images, tmp_path):
    hparams = json.dumps({"backbone": "small_cnn", "image_size": 8, "trainable_blocks": 0})
    flags = ["--datasets", images, "--algorithms", "ASGDRO", "--n_hparams", 3, "--n_trials", 1, "--steps", 8]
    flags += ["--hparams", hparams, "--workers", 1]
    last = asgdro("sweep", "launch", *flags, "--output_dir", tmp_path / "alone", LISTING).out.splitlines()[-1]
    asgdro("sweep", "launch", *flags, "--output_dir", tmp_path / "sweep")
    asgdro(*shlex.split(last)[1:])
    (alone,) = (tmp_path / "alone").iterdir()
    assert_same_run(alone, tmp_path / "sweep" / alone.name)
    logs = [log.read_text() for log in sorted((tmp_path / "sweep").glob("*/train.log"))]
    assert [log.count("8 steps on") for log in logs] == [1, 1, 1]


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
        ("texts", {}, {"backbone": texts_kind.ENCODER, "trainable_blocks": 0}),
        ("texts", {"backbone": "bert-base-uncased"}, {"trainable_blocks": None, "lr": 3e-5}),
    ],
)
def test_the_defaults(request, kind, given, expected):
    job = Job(dataset=str(request.getfixturevalue(kind)), output_dir="", hparams=json.dumps(given))
    assert {name: plan(job).config.hparams[name] for name in expected} == expected


def test_a_folder_of_domains_gets_clip_at_a_pinned_commit(tiny_pacs):
    pinned = plan(Job(dataset=str(tiny_pacs / "PACS"), output_dir="")).config.pinned
    assert re.fullmatch(r"timm/vit_base_patch16_clip_224\.openai@[0-9a-f]{40}", pinned["backbone"])
    assert (pinned["trainable_blocks"], pinned["image_fit"]) == (0, "pad")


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
    assert read_records(tmp_path)[-1]["hparams"]["native_encoder"] is True


def test_a_run_looks_at_each_file_once_and_the_next_run_again(tmp_path):
    file = tmp_path / "photo.jpg"
    file.write_bytes(b"first")
    with one_look_at_each_file():
        first = file_digests([str(file)], tmp_path / "cache")
        file.write_bytes(b"another")
        with one_look_at_each_file():
            assert file_digests([str(file)], tmp_path / "cache") == first
    with one_look_at_each_file():
        assert file_digests([str(file)], tmp_path / "cache")[0] != first[0]
