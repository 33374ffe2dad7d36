import gzip
import json
import shutil
import sys
from types import ModuleType

import pandas as pd
import pytest
import torch
import transformers

from asgdro_plugin.datasets.benchmarks.specs import DOG_CONTEXTS, MULTINLI_FEATURES, metashift_folders
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.stored import read_run
from asgdro_plugin.training.selection import selected_record
from tests.datasets.wilds.layouts import small_model
from tests.support import inspect, load_data, read_records, write_image

RELEASED_SIZES = (12195, 3115, 2871, 11819)


@pytest.fixture
def train(asgdro, tmp_path):
    def call(name, data_dir, *flags, **hparams):
        folder = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        asgdro(
            "train",
            "--dataset",
            name,
            "--data_dir",
            data_dir,
            "--hparams",
            json.dumps(hparams),
            "--output_dir",
            folder,
            *flags,
        )
        return read_records(folder)

    return call


@pytest.fixture
def digits(mnist_dir):
    return torch.tensor(
        list(gzip.decompress((mnist_dir / "MNIST/raw/train-labels-idx1-ubyte.gz").read_bytes())[8:])
    )


@pytest.mark.parametrize(
    ("hparams", "algorithm", "sizes", "ceiling"),
    [
        ({}, "ASGDRO", (12130, 2998, 3091, 11781), 0.749),
        ({}, "CLIP", (12130, 2998, 3091, 11781), 0.749),
        ({"cmnist_draw": "labels_first"}, "ERM", RELEASED_SIZES, 0.719),
    ],
)
def test_cmnists_draws(mnist_dir, digits, hparams, algorithm, sizes, ceiling):
    data = load_data("CMNIST", hparams, data_dir=mnist_dir, algorithm=algorithm)
    test = data.evaluation["test"]
    perfect = data.score(test, (digits[test.rows] >= 5).long())["worst_group_acc"]
    assert (data.task.group_sizes, round(perfect, 3)) == (sizes, ceiling)


def test_a_stored_cmnist_sweep_keeps_its_draw_and_its_own_table(asgdro, mnist_dir, tmp_path):
    flags = ["--datasets", "CMNIST", "--algorithms", "ERM", "--data_dir", mnist_dir, "--steps", 1]
    flags += ["--n_hparams", 1, "--n_trials", 1, "--hparams", '{"backbone": "small_cnn", "batch_size": 512}']
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / ".jobs").write_text("CMNIST\n")  # All that a sweep holds before its first job starts.
    for name, sizes in [("old", RELEASED_SIZES), ("new", (12130, 2998, 3091, 11781))]:
        asgdro("sweep", "launch", *flags, "--output_dir", tmp_path / name)
        assert read_run(next(tmp_path.glob(f"{name}/CMNIST*")), "last").data().task.group_sizes == sizes
    rows = json.loads(asgdro("report", tmp_path, "--format", "json").out)
    assert {row["dataset"] for row in rows} == {
        "CMNIST (cmnist_draw authors)",
        "CMNIST (cmnist_draw labels_first)",
    }


def test_a_sweep_on_the_older_draw_is_not_taken_for_changed_data(asgdro, mnist_dir, tmp_path):
    hparams = '{"backbone": "small_cnn", "batch_size": 512, "defaults_version": 1}'
    command = ["sweep", "launch", "--datasets", "CMNIST", "--algorithms", "ERM", "--data_dir", mnist_dir]
    command += [
        "--steps",
        1,
        "--n_hparams",
        1,
        "--n_trials",
        1,
        "--hparams",
        hparams,
        "--output_dir",
        tmp_path,
    ]
    asgdro(*command)
    assert asgdro(*command, "--dry_run").err.startswith("1 jobs: 1 done")


def test_cmnist_has_the_papers_proportions(mnist_dir, digits):
    data = load_data("CMNIST", data_dir=mnist_dir)
    splits = [data.train, *data.evaluation.values()]
    for split, start, size, flips in zip(
        splits, (0, 30_000, 40_000), (30_000, 10_000, 20_000), (0.2, 0.5, 0.9), strict=True
    ):
        assert split.rows.tolist() == list(range(start, start + size))
        assert (split.groups % 2 != split.targets).float().mean() == pytest.approx(flips, abs=0.012)
        assert ((digits[split.rows] >= 5) != split.targets).float().mean() == pytest.approx(0.25, abs=0.012)
        assert torch.equal(split.source.load(split.rows[:99]).sum((2, 3)).argmax(1), split.groups[:99] % 2)


@pytest.mark.parametrize(("name", "tested"), [("HCMNIST", 10_000), ("HCMNIST01", 2115)])
def test_hcmnist(mnist_dir, name, tested):
    data = load_data(name, data_dir=mnist_dir)
    assert len(data.evaluation["test"]) == tested
    for key, split in {"train": data.train, **data.evaluation}.items():
        agreement = (split.groups % 2 == split.targets).float().mean()
        assert agreement == pytest.approx(0.05 if key.startswith("test") else 0.95, abs=0.015)
        images = split.source.load(split.rows[:200])
        corners = torch.stack([images[:, :, 0, 0].amin(1), images[:, :, -1, -1].amin(1)], 1)
        has_box, has_colour = (
            key not in ("test_no_box", "test_shape_only"),
            key not in ("test_no_colour", "test_shape_only"),
        )
        assert torch.equal(corners, has_box * torch.eye(2)[split.groups[:200] % 2])
        ink = images[:, :, 4:-4, 4:-4].amax((2, 3)) > 0
        assert torch.equal(
            ink, torch.eye(3, dtype=bool)[split.targets[:200]] if has_colour else torch.ones_like(ink)
        )


def test_hcmnist_reports_four_scores_from_unzipped_files(train, asgdro, mnist_dir, tmp_path):
    (tmp_path / "data/MNIST/raw").mkdir(parents=True)
    for file in (mnist_dir / "MNIST/raw").glob("*.gz"):
        (tmp_path / "data/MNIST/raw" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    train("HCMNIST01", tmp_path / "data", "--steps", 2, backbone="small_cnn", box_agreement=0.8)
    metrics = [row["metric"] for row in json.loads(asgdro("report", tmp_path, "--format", "json").out)]
    assert metrics[:4] == ["acc", "no_box_acc", "no_colour_acc", "shape_only_acc"]


def test_on_cmnist_erm_follows_the_colour_and_asgdro_does_not(train, mnist_dir):
    hparams = {"backbone": "small_cnn", "optimizer": "adam", "batch_size": 64, "epochs": 3}
    runs = (train("CMNIST", mnist_dir, "--algorithm", name, **hparams) for name in ("ERM", "ASGDRO"))
    erm, asgdro = (selected_record(records)["test_worst_group_acc"] for records in runs)
    assert erm < 0.45
    assert asgdro > 0.65


@pytest.mark.parametrize("name", ["CMNIST", "MetaShift", "MultiNLI"])
def test_a_missing_folder_is_described(tmp_path, name):
    with pytest.raises(UserError, match=r"lacks .* is expected in"):
        load_data(name, data_dir=tmp_path)


@pytest.mark.parametrize("name", DOG_CONTEXTS)
def test_metashift(train, asgdro, tmp_path, name):
    for split, animal, context in {folder for each in DOG_CONTEXTS for folder in metashift_folders(each)}:
        for i in range(5):
            write_image(
                tmp_path / f"MetaDatasetCatDog/{split}/{animal}/{animal}({context})/{context}{i}.jpg",
                200 - 150 * (animal == "cat"),
            )
    found = inspect(asgdro, name, "--data_dir", tmp_path, "--skip_files")
    assert found["groups"][2:] == [
        *(f"dog({context})" for context in DOG_CONTEXTS[name]),
        "cat(shelf)",
        "dog(shelf)",
    ]
    assert [sum(counts.values()) for counts in found["counts"].values()] == [18, 2, 10]
    last = train(
        name, tmp_path, "--steps", 20, backbone="small_cnn", image_size=8, optimizer="adam", lr=0.01
    )[-1]
    assert (last["test_group_accs"], last["group_weights"][4:]) == (
        {"cat(shelf)": 1, "dog(shelf)": 1},
        [0, 0],
    )


@pytest.mark.parametrize(
    ("name", "folder"),
    [("waterbirds", "cub/data/waterbird_complete95_forest2water2"), ("celebA", "celebA/data")],
)
def test_group_dro_layouts_give_the_same_run_as_wilds(train, wilds_data, tmp_path, name, folder):
    shutil.copytree(
        wilds_data / f"{name}_v1.0", tmp_path / "data" / folder, ignore=shutil.ignore_patterns("RELEASE*")
    )
    first, second = (
        train(name, root, "--steps", 2, **small_model(name, root))[-1]
        for root in (wilds_data, tmp_path / "data")
    )
    assert {**first, "args": None} == {**second, "args": None}


def test_multinli(train, tmp_path, monkeypatch):
    library = ModuleType("utils_glue")
    library.InputFeatures = type("InputFeatures", (), {"__module__": "utils_glue"})
    root, examples = tmp_path / "multinli", []
    for i in range(36):
        examples.append(library.InputFeatures())
        ids = {
            "input_ids": [2, 5 + i % 3, 3, 4, 3, 0],
            "input_mask": [1] * 5 + [0],
            "segment_ids": [0, 0, 0, 1, 1, 0],
        }
        vars(examples[-1]).update(ids, label_id=i % 3)
    (root / "glue_data/MNLI").mkdir(parents=True)
    (root / "data").mkdir()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "utils_glue", library)
        for name, part in zip(
            MULTINLI_FEATURES, (examples[:30], examples[30:33], examples[33:]), strict=True
        ):
            torch.save(part, root / name, _use_new_zipfile_serialization=False)
    rows = [[i % 3, i // 3 % 2, i // 12] for i in range(36)]
    pd.DataFrame(rows, columns=["gold_label", "sentence2_has_negation", "split"]).to_csv(
        root / "data/metadata_random.csv"
    )
    sizes = {
        "vocab_size": 9,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 16,
    }
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    last = train(
        "MultiNLI", tmp_path, "--steps", 60, "--checkpoint_freq", 99, backbone=str(tmp_path / "bert"), lr=0.02
    )[-1]
    assert (len(last["group_weights"]), last["test_worst_group_acc"]) == (6, 1)

    torch.save([tmp_path], root / MULTINLI_FEATURES[0], _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match="refers to pathlib"):
        load_data("MultiNLI", data_dir=tmp_path)
