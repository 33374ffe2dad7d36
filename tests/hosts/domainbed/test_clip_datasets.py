import json
import re
import shutil

import pytest
import torch
from PIL import Image

from tests.support import forked, write_image

FAMILY = ["CLIP", "DPLCLIP", "DPLCLIP_GroupDRO", "DPLCLIP_ASGDRO"]
pytestmark = pytest.mark.host


def hosts_hparams(host, algorithm, dataset, tiny_clip):
    return {**host.hparams_registry.default_hparams(algorithm, dataset), "clip_backbone": tiny_clip}


def test_the_host_gets_names_and_embeddings_and_shares_our_cache(
    host, asgdro, tmp_path, tiny_pacs, tiny_clip, monkeypatch
):
    shutil.rmtree(tiny_pacs / "PACS" / "photo" / "dog")
    flags = [
        "--dataset",
        "PACS",
        "--data_dir",
        tiny_pacs,
        "--algorithm",
        "CLIP",
        "--output_dir",
        tmp_path / "run",
    ]
    asgdro("train", *flags, "--hparams", json.dumps({"clip_backbone": tiny_clip}))
    picture = Image.open(tiny_pacs / "PACS" / "photo" / "house" / "photo_0.png")
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda file: opened.append(file) or open_image(file))
    hparams = hosts_hparams(host, "DPLCLIP_ASGDRO", "PACS", tiny_clip)
    dataset = host.datasets.PACS(str(tiny_pacs), [0], hparams)
    assert opened == []
    embedding, label = dataset[2][0]
    assert (hparams["class_names"], label) == (["dog", "house"], 1)
    algorithm = host.algorithms.DPLCLIP_ASGDRO(dataset.input_shape, 2, 3, hparams).eval()
    expected = algorithm.predict(embedding[None])
    for raw in ([picture], algorithm.clip.preprocess(picture)[None]):
        torch.testing.assert_close(algorithm.predict(raw), expected, atol=1e-4, rtol=0)
    assert sum(map(torch.numel, algorithm.state_dict().values())) < 1e6


def test_a_baseline_in_the_same_sweep_still_gets_images(host, tiny_pacs, tiny_clip):
    dataset = host.datasets.PACS(str(tiny_pacs), [0], hosts_hparams(host, "ERM", "PACS", tiny_clip))
    assert dataset[0][0][0].shape == (3, 224, 224)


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


def test_the_hosts_script_trains_the_prompts_and_collects_all_four(
    domainbed_dir, tiny_pacs, tiny_clip, tmp_path
):
    flags = ["--dataset", "PACS", "--data_dir", tiny_pacs, "--steps", 3, "--hparams_seed", 1]
    flags += ["--checkpoint_freq", 1, "--save_model_every_checkpoint"]
    flags += ["--hparams", json.dumps({"clip_backbone": tiny_clip})]
    for name in FAMILY:
        output = ["--algorithm", name, "--output_dir", tmp_path / "sweep" / name]
        forked("-m", "domainbed.scripts.train", *flags, *output, cwd=domainbed_dir)
        assert "asgdro: warning" not in (tmp_path / "sweep" / name / "err.txt").read_text()
        first, last = (
            torch.load(tmp_path / "sweep" / name / f"model_step{step}.pkl", weights_only=False)["model_dict"]
            for step in (0, 2)
        )
        has_changed = [not torch.equal(first[key], last[key]) for key in first if key.endswith(".weight")]
        assert has_changed == [True] * (0 if name == "CLIP" else 3)
    tables = forked(
        "-m", "domainbed.scripts.collect_results", "--input_dir", tmp_path / "sweep", cwd=domainbed_dir
    )
    assert re.findall(r"^(\w*CLIP\w*) +\d", tables.stdout, re.MULTILINE)[:4] == FAMILY


def test_a_users_own_data_set_class_gets_embeddings_and_its_own_names(host, tiny_pacs, tiny_clip):
    class Mine(host.datasets.MultipleEnvironmentImageFolder):
        def __init__(self, root, test_envs, hparams):
            super().__init__(root, test_envs, True, hparams)

    hparams = hosts_hparams(host, "CLIP", "PACS", tiny_clip)
    host.datasets.DebugDigits(None, [0], hparams)
    assert Mine(str(tiny_pacs / "PACS"), [0], hparams)[1][0][0].shape == (48,)
    assert hparams["class_names"] == ["dog", "house"]
