import json
import re
import shutil

import pytest
import torch
from PIL import Image

from asgdro_plugin.training.schedule import Schedule
from tests.clip.tiny import pretrain_on_upright_digits
from tests.support import load_data, python, read_records, write_image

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


def hosts_hparams(host, algorithm, dataset, tiny_clip):
    return {**host.hparams_registry.default_hparams(algorithm, dataset), "clip_backbone": tiny_clip}


@pytest.mark.host
def test_the_host_gets_names_and_embeddings_and_shares_our_cache(
    host, train, tiny_pacs, tiny_clip, monkeypatch
):
    shutil.rmtree(tiny_pacs / "PACS" / "photo" / "dog")
    train("PACS", "CLIP", "--data_dir", tiny_pacs)
    picture = Image.open(tiny_pacs / "PACS" / "photo" / "house" / "photo_0.png")
    monkeypatch.delattr(Image, "open")
    hparams = hosts_hparams(host, "DPLCLIP_ASGDRO", "PACS", tiny_clip)
    dataset = host.datasets.PACS(str(tiny_pacs), [0], hparams)
    embedding, label = dataset[2][0]
    assert (hparams["class_names"], label) == (["dog", "house"], 1)
    algorithm = host.algorithms.DPLCLIP_ASGDRO(dataset.input_shape, 2, 3, hparams).eval()
    expected = algorithm.predict(embedding[None])
    for raw in ([picture], algorithm.clip.preprocess(picture)[None]):
        torch.testing.assert_close(algorithm.predict(raw), expected, atol=1e-4, rtol=0)
    assert sum(map(torch.numel, algorithm.state_dict().values())) < 1e6


@pytest.mark.host
def test_a_baseline_in_the_same_sweep_still_gets_images(host, tiny_pacs, tiny_clip):
    dataset = host.datasets.PACS(str(tiny_pacs), [0], hosts_hparams(host, "ERM", "PACS", tiny_clip))
    assert dataset[0][0][0].shape == (3, 224, 224)


@pytest.mark.host
@pytest.mark.parametrize(
    ("name", "first_class"),
    [
        ("DebugDigits", "zero"),
        ("WILDSFMoW", "airport"),
        ("WILDSCamelyon", "normal tissue"),
        ("SpawriousO2O_easy", "bulldog"),
    ],
)
def test_the_hosts_other_kinds_of_data_set(host, wilds_data, tiny_clip, tmp_path, name, first_class):
    root = wilds_data
    if name.startswith("Spawrious"):
        root = tmp_path
        for part in ("0", "1"):
            for place in ("desert", "jungle", "dirt", "snow", "beach", "mountain"):
                for breed in ("bulldog", "corgi", "dachshund", "labrador"):
                    write_image(root / part / place / breed / f"{breed}.png", 100)
    hparams = hosts_hparams(host, "CLIP", name, tiny_clip)
    embedded = getattr(host.datasets, name)(str(root), [0], hparams)
    plain = getattr(host.datasets, name)(str(root), [0], {"data_augmentation": False})
    assert (hparams["class_names"][0], embedded[1][0][0].shape) == (first_class, (48,))
    assert embedded[1].tensors[1].tolist() == [int(plain[1][i][1]) for i in range(len(plain[1]))]


@pytest.mark.host
def test_the_hosts_script_trains_all_four_and_collects_them(domainbed_dir, tiny_pacs, tiny_clip, tmp_path):
    flags = ["--dataset", "PACS", "--data_dir", tiny_pacs, "--steps", 3, "--hparams_seed", 1]
    flags += ["--hparams", json.dumps({"clip_backbone": tiny_clip})]
    for name in FAMILY:
        output = ["--algorithm", name, "--output_dir", tmp_path / "sweep" / name]
        python("-m", "domainbed.scripts.train", *flags, *output, cwd=domainbed_dir)
        assert "asgdro: warning" not in (tmp_path / "sweep" / name / "err.txt").read_text()
    tables = python(
        "-m", "domainbed.scripts.collect_results", "--input_dir", tmp_path / "sweep", cwd=domainbed_dir
    )
    assert re.findall(r"^(\w*CLIP\w*) +\d", tables.stdout, re.MULTILINE)[:4] == FAMILY


@pytest.mark.host
def test_a_users_own_data_set_class_gets_embeddings_and_its_own_names(host, tiny_pacs, tiny_clip):
    class Mine(host.datasets.MultipleEnvironmentImageFolder):
        def __init__(self, root, test_envs, hparams):
            super().__init__(root, test_envs, True, hparams)

    hparams = hosts_hparams(host, "CLIP", "PACS", tiny_clip)
    host.datasets.DebugDigits(None, [0], hparams)
    assert Mine(str(tiny_pacs / "PACS"), [0], hparams)[1][0][0].shape == (48,)
    assert hparams["class_names"] == ["dog", "house"]
