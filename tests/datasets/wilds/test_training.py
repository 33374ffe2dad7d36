import json
import math
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

from asgdro_plugin.algorithms.base.schedule import Pacing, Schedule
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.samplers import FewGroups
from asgdro_plugin.datasets.wilds.folders import InputPaths, open_dataset
from asgdro_plugin.datasets.wilds.package import import_wilds
from asgdro_plugin.datasets.wilds.recipes import RECIPES
from asgdro_plugin.runs.plan import plan
from tests.datasets.wilds.layouts import small_model, write_layout
from tests.support import load_data, read_records


@pytest.fixture
def train(asgdro, wilds_data, tmp_path):
    def call(name, *flags, folder="run", data_dir=wilds_data, status=0, **hparams):
        flags += ("--data_dir", data_dir, "--output_dir", tmp_path / folder)
        hparams = json.dumps(small_model(name, wilds_data) | hparams)
        return asgdro("train", "--dataset", name, "--hparams", hparams, *flags, status=status)

    return call


@pytest.mark.parametrize("name", RECIPES)
def test_load_train_select_and_score(train, asgdro, wilds_data, tmp_path, name):
    recipe = RECIPES[name]
    assert f"test_{recipe.headline[0]}" in train(name, "--steps", 41, "--checkpoint_freq", 10).out
    records = read_records(tmp_path / "run")
    best = max(records, key=lambda record: record[f"val_{recipe.headline[0]}"])
    saved = torch.load(tmp_path / "run" / "predictions.pt", weights_only=True)
    dataset = open_dataset(recipe, wilds_data)
    assert saved["step"] == best["step"]
    assert saved["predictions"].keys() == dataset.split_dict.keys() - {"train"} == set(recipe.scored_splits)
    for split, predictions in saved["predictions"].items():
        subset = dataset.get_subset(split)
        official, _ = dataset.eval(predictions, subset.y_array, subset.metadata_array)
        assert [best[f"{split}_{key}"] for key in recipe.headline] == [
            official[key] for key in recipe.headline
        ]
    if name != "poverty":
        assert best["test_worst_group_acc"] == min(best["test_group_accs"].values())
    if name not in ("rxrx1", "amazon"):  # One's transform removes brightness, and the other needs longer.
        assert best[f"test_{recipe.headline[0]}"] > 0.9
    rows = json.loads(asgdro("report", tmp_path, "--format", "json").out)
    scale = 1 if name == "poverty" else 100
    assert (rows[0]["metric"], rows[0]["mean"]) == (
        recipe.headline[0],
        scale * best[f"test_{recipe.headline[0]}"],
    )


@pytest.mark.parametrize("name", ["camelyon17", "poverty", "rxrx1"])
def test_the_recipes_own_model_takes_a_step(wilds_data, name):
    hparams = {"pretrained": False, "image_size": 32, "batch_size": 4}
    data = load_data(name, hparams, data_dir=wilds_data)
    checked = plan(Job(dataset=name, output_dir="", hparams=json.dumps(hparams)))
    method = checked.algorithm.build(data.task)
    rows = np.arange(4)
    inputs = data.train.source.load(data.train.rows[rows])
    assert not method.update(inputs, data.train.targets[rows], data.train.groups[rows]).skipped


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if recipe.preprocessing != "text"])
def test_our_paths_are_the_files_that_wilds_opens(wilds_data, name, monkeypatch):
    dataset, opened = open_dataset(RECIPES[name], wilds_data), []
    owner, function = (np, "load") if name == "poverty" else (import_wilds("PIL.Image"), "open")
    real = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda path: opened.append(str(path)) or real(path))
    dataset.get_input(5)
    assert opened == [InputPaths(RECIPES[name], dataset)[5]]


def test_test_labels_play_no_part(train, tmp_path):
    for name in ("true", "flipped"):
        index = write_layout("waterbirds", tmp_path / name) / "metadata.csv"
        table = pd.read_csv(index)
        table.assign(y=table.y ^ ((table.split == 2) & (name == "flipped"))).to_csv(index)
        train("waterbirds", folder=f"{name}_run", data_dir=tmp_path / name, epochs=8)
    first, second = (torch.load(tmp_path / f"{name}_run/selected.pt") for name in ("true", "flipped"))
    assert first["record"]["test_acc"] == pytest.approx(1 - second["record"]["test_acc"])
    torch.testing.assert_close(first["model"], second["model"], atol=0, rtol=0)


def test_groupby(train, tmp_path):
    train("waterbirds", "--groupby", "background", epochs=1)
    (record,) = read_records(tmp_path / "run")
    assert record["group_names"] == ["background = land", "background = water"]
    assert len(record["val_group_accs"]) == 4  # Scoring keeps the official groups.
    assert "background, y, from_source" in train("waterbirds", "--groupby", "place", folder="b", status=2).err


def test_texts_are_padded_per_batch(wilds_data):
    texts = ["the book is awful", "the plan is poor", "the book is very very poor", float("nan")]
    source = Texts(backbone=str(wilds_data / "text_model")).sources(texts).plain
    assert [source.load(np.array(rows))["input_ids"].shape for rows in ([0, 1], [0, 2], [3])] == [
        (2, 6),
        (2, 8),
        (1, 2),
    ]


@pytest.mark.download
def test_pretrained_distilbert_learns_a_planted_signal(asgdro, wilds_data, tmp_path):
    flags = ["--data_dir", wilds_data, "--output_dir", tmp_path, "--steps", 10, "--checkpoint_freq", 100]
    asgdro("train", "--dataset", "civilcomments", *flags, "--skip_model_save", "--hparams", '{"lr": 1e-4}')
    first, last = read_records(tmp_path)
    assert (first["test_acc_wg"], last["test_acc_wg"]) == (0, 1)


def test_groups_per_batch_are_honoured_or_refused(train):
    assert '"sampler": "groups"' in train("camelyon17", n_groups_per_batch=1, status=2).err
    assert (
        "is 4, but training has only 3"
        in train("camelyon17", sampler="groups", n_groups_per_batch=4, status=2).err
    )
    assert "no multiple" in train("camelyon17", sampler="groups", n_groups_per_batch=3, status=2).err
    groups = np.arange(100) % 5
    for step in range(20):
        rows = FewGroups(groups, 2, 8, seed=0, distinct=True)(step)
        assert (len(set(rows)), np.unique(groups[rows], return_counts=True)[1].tolist()) == (8, [4, 4])


def test_an_empty_group_is_never_the_worst(wilds_data, tmp_path):
    data = load_data("waterbirds", data_dir=wilds_data)
    test = data.evaluation["test"]
    scores = data.score(test, torch.where(test.groups == 2, 0, test.targets))
    expected = {"worst_group_acc": 0, "mean_group_acc": 0.75, "adj_acc_avg": 1 - 56 / 4795}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)

    index = write_layout("civilcomments", tmp_path) / "all_data_with_identities.csv"
    table = pd.read_csv(index, index_col=0)
    table.assign(muslim=table.muslim * (table.split != "val")).to_csv(index)
    data = load_data("civilcomments", small_model("civilcomments", wilds_data), data_dir=tmp_path)
    scores = data.score(data.evaluation["val"], data.evaluation["val"].targets)
    assert (scores["worst_group_acc"], scores["acc_wg"]) == (1, 0)


def test_a_folder_that_is_not_whole_is_refused_with_what_it_lacks(train, tmp_path):
    def refusal():
        (line,) = train("waterbirds", data_dir=tmp_path, status=2).err.splitlines()
        return line

    folder = tmp_path / "waterbirds_v1.0"
    assert f"no folder {folder}" in refusal()
    folder.mkdir()
    (folder / "archive.tar.gz").touch()
    assert "lacks RELEASE_v1.0.txt, metadata.csv" in refusal()
    shutil.rmtree(folder)
    write_layout("waterbirds", tmp_path)
    (folder / "001.Bird" / "20.jpg").unlink()
    assert "20.jpg is missing" in refusal()
    (folder / "metadata.csv").write_text("img_file")
    assert "cannot read metadata.csv" in refusal()
    assert not (tmp_path / "run").exists()


def test_download_only_when_asked(train, wilds_data, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "bundle.tar.gz", "w:gz") as bundle:
        bundle.add(wilds_data / "waterbirds_v1.0", ".")
    source = import_wilds("wilds.datasets.waterbirds_dataset").WaterbirdsDataset._versions_dict["1.0"]
    monkeypatch.setitem(source, "download_url", (tmp_path / "bundle.tar.gz").as_uri())
    train("waterbirds", data_dir=tmp_path / "data", status=2)
    assert not (tmp_path / "data").exists()
    assert train("waterbirds", "--download", data_dir=tmp_path / "data", epochs=1).out.startswith("Selected")


def test_the_report_states_its_rule_and_samplers(train, asgdro, tmp_path):
    for algorithm in ("ERM", "ASGDRO"):
        train("waterbirds", "--algorithm", algorithm, "--steps", 4, folder=algorithm)
    table = asgdro("report", tmp_path).out.splitlines()
    assert table[0].endswith("selected on val_acc_wg")
    assert [(row.split()[0], row.split()[-3]) for row in table[-2:]] == [
        ("ERM", "uniform"),
        ("ASGDRO", "balanced"),
    ]
    train("waterbirds", "--steps", 4, "--checkpoint_freq", 100, folder="seldom")
    often, seldom = (read_records(tmp_path / name) for name in ("ASGDRO", "seldom"))
    assert (len(often), len(seldom)) == (4, 2)
    assert often[-1]["group_weights"] == seldom[-1]["group_weights"]


@pytest.mark.parametrize("name", ["globalwheat", "ogb-molpcba", "py150"])
def test_other_tasks_are_sent_to_run_expt(asgdro, name):
    assert (
        f"run_expt --dataset {name}" in asgdro("train", "--dataset", name, "--output_dir", "x", status=2).err
    )


@pytest.mark.parametrize("name", ["linear", "cosine", "exponential"])
def test_schedules_equal_the_ones_that_wilds_uses(name):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    if name == "exponential":
        theirs = torch.optim.lr_scheduler.StepLR(optimizer, step_size=5, gamma=0.96)
    else:
        theirs = getattr(transformers, f"get_{name}_schedule_with_warmup")(optimizer, 3, 20)
    hparams = Pacing(scheduler=name, warmup_steps=0 if name == "exponential" else 3)
    for step in range(20):
        assert math.isclose(hparams.rate_at(0.1, Schedule(20, 5, None), step), theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
