"""Ordinary data that would give a score which new data does not."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from asgdro_plugin import evaluate
from asgdro_plugin.data.copies import first_copies, with_entities
from asgdro_plugin.data.splitting import stratified_split
from asgdro_plugin.errors import UserError
from tests.data.custom.tables import TINY, are_together, noisy, read, read_saved, trained
from tests.support import inspect, load_data, write_domains, write_image


def test_copies_of_a_row_stay_in_one_split_whatever_their_label_and_group(tmp_path):
    frame = pd.concat([noisy(), noisy(), noisy().assign(label=noisy(seed=1).label, group="b")])
    for seed in range(3):
        splits = read_saved(frame, tmp_path, trial_seed=seed).summary.splits
        assert are_together(frame.index, splits)
        assert np.bincount(splits) / len(frame) == pytest.approx([0.7, 0.15, 0.15], abs=0.01)


def test_copies_that_differ_in_an_id_or_in_how_they_are_written_are_copies(tmp_path):
    frame = noisy().assign(member=np.resize(["TRUE", "FALSE"], 200))
    again = frame.assign(member=frame.member.str.title(), x1=frame.x1.map("{:.7f}".format))
    both = pd.concat([frame, again]).assign(customer_id=np.arange(400))
    assert are_together(both.index, read_saved(both, tmp_path).summary.splits)


def test_copies_of_a_text_stay_in_one_split(tmp_path):
    texts = [form.format(i) for form in ("review number {}", "Review  number {} ") for i in range(60)]
    frame = pd.DataFrame({"text": texts, "label": np.arange(120) % 2, "group": "g"})
    assert are_together(np.arange(120) % 60, read_saved(frame, tmp_path).summary.splits)


def test_copies_of_a_picture_stay_in_one_split(tmp_path):
    for i in range(30):
        write_image(tmp_path / f"{i}.png", 100, size=4)
        shutil.copy(tmp_path / f"{i}.png", tmp_path / f"{i + 30}.png")
    frame = pd.DataFrame({"path": [f"{i}.png" for i in range(60)], "label": np.arange(60) % 2, "group": "g"})
    assert are_together(np.arange(60) % 30, read_saved(frame, tmp_path).summary.splits)


def test_copies_in_a_folder_of_domains_stay_on_one_side(tmp_path):
    write_domains(tmp_path, ["day", "night"], per_class=10)
    for file in list(tmp_path.rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    data = load_data(str(tmp_path), TINY)
    is_training = np.isin(np.arange(80), data.train.rows)
    assert (is_training.sum(), are_together(data.input_keys, is_training)) == (32, True)


def test_copies_in_a_dataset_stay_in_one_split(tmp_path):
    inputs = torch.randn(40, 3, generator=torch.Generator().manual_seed(0)).repeat(2, 1)
    trained(torch.utils.data.TensorDataset(inputs, torch.arange(80) % 2, torch.zeros(80).long()), tmp_path)
    assert are_together(np.arange(80) % 40, pd.read_csv(tmp_path / "run" / "split.csv").split)


def test_a_table_with_few_possible_rows_is_split_like_any_other(tmp_path):
    random = np.random.default_rng(0)
    frame = noisy(600)[["label", "group"]].assign(
        sex=random.choice(["f", "m"], 600),
        ward=random.choice(list("abcd"), 600),
        age=random.integers(8, size=600),
    )
    summary = read_saved(frame, tmp_path).summary
    assert np.array_equal(summary.splits, stratified_split(summary.groups, summary.labels, 2, seed=0))


def test_a_table_of_yes_and_no_that_was_pasted_in_three_times_has_copies(tmp_path):
    answers = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 10))).add_prefix("q")
    frame = pd.concat([answers.join(noisy()[["label", "group"]])] * 3)
    assert are_together(frame.index, read_saved(frame, tmp_path).summary.splits)


@pytest.mark.parametrize("common", [np.nan, 0])
def test_an_input_that_many_entities_share_does_not_tie_them(tmp_path, common):
    frame = noisy(400).assign(patient=np.arange(400) // 4)
    frame.loc[::4, ["x0", "x1", "x2"]] = common
    splits = read_saved(frame, tmp_path, entity_column="patient").summary.splits
    assert np.bincount(splits) / 400 == pytest.approx([0.7, 0.15, 0.15], abs=0.02)


def test_evaluate_leaves_out_later_rows_of_an_entity_that_was_trained_on(tmp_path):
    model = trained(noisy().assign(patient=np.arange(200) // 2), tmp_path, entity_column="patient")
    in_training = (pd.read_csv(tmp_path / "run" / "split.csv").split == "train").sum() // 2
    assert evaluate(model, noisy(seed=1).assign(patient=range(200))).left_out == in_training


def test_evaluate_knows_rows_whose_codes_have_lost_their_zeros(tmp_path):
    noisy().assign(zip=np.resize(["01234", "90210"], 200)).to_csv(tmp_path / "t.csv", index=False)
    model = trained(tmp_path / "t.csv", tmp_path, feature_columns="*")
    assert evaluate(model, pd.read_csv(tmp_path / "t.csv")) == evaluate(model, tmp_path / "t.csv")


def test_validation_that_is_drawn_from_given_training_rows_keeps_copies_together(tmp_path):
    frame = pd.concat([noisy()] * 2 + [noisy(20, seed=1)]).assign(split=["train"] * 400 + ["test"] * 20)
    splits = read_saved(frame, tmp_path).summary.splits
    assert (are_together(frame.index[:400], splits[:400]), {*splits[:400]}) == (True, {0, 1})


def test_an_entity_stays_in_one_split_and_is_no_feature(tmp_path):
    frame = noisy(400).assign(patient=np.arange(400) % 100)
    found = read_saved(frame, tmp_path, entity_column="Patient")
    assert are_together(frame.patient, found.summary.splits)
    assert (list(found.schema.inputs), {*found.summary.splits}) == (["x0", "x1", "x2"], {0, 1, 2})


def test_entities_that_are_the_groups_can_be_split(tmp_path):
    frame = noisy(400).assign(group=np.arange(400) % 20)
    splits = read_saved(frame, tmp_path, entity_column="group").summary.splits
    assert (are_together(frame.group, splits), np.bincount(splits).tolist()) == (True, [280, 60, 60])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"split": np.resize(["train", "val", "test"], 200)}, "Line 3 of .* patient '0' in val, but Line 2"),
        ({"patient": [None, *range(199)]}, "Line 2 of .* has no patient"),
    ],
)
def test_what_breaks_an_entity_is_refused(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        read_saved(
            noisy().assign(**{"patient": np.arange(200) // 4} | change), tmp_path, entity_column="patient"
        )


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 4)), min_size=1, max_size=25))
def test_chains_of_copies_and_entities_are_those_that_a_plain_search_finds(rows):
    firsts = list(range(len(rows)))
    for _ in rows:
        firsts = [
            min(
                first
                for first, other in zip(firsts, rows, strict=True)
                if key == other[0] or entity == other[1]
            )
            for key, entity in rows
        ]
    keys, entities = np.array(rows).T
    assert with_entities(first_copies(keys.astype(np.uint64)), entities).tolist() == firsts


IDS = {
    "Unnamed: 0": np.arange(200) * 7 % 401,
    "id": np.arange(200) // 2,
    "customerID": np.arange(200) * 7 % 401,
    "index": np.arange(200) * 7 % 401,
    "ticket": np.arange(200) * 3,
    "shuffled": np.arange(200) * 7 % 200,
    "PATIENTID": np.arange(200) // 2,
    "counter_with_a_gap": [None, *range(199)],
    "sampled": np.random.default_rng(0).choice(900, 200, replace=False),
    "code": [f"c{i}" for i in range(200)],
}


@pytest.mark.parametrize("title", IDS)
def test_an_id_is_a_feature_only_if_it_is_named(tmp_path, title):
    frame = noisy().assign(**{title: IDS[title]})
    schema = read_saved(frame, tmp_path).schema
    assert (list(schema.inputs), "--feature_columns" in schema.left_out[title]) == (["x0", "x1", "x2"], True)
    assert title in read_saved(frame, tmp_path, feature_columns=("*", title)).schema.inputs
    assert title in read_saved(pd.concat([frame, frame[:150]]), tmp_path).schema.left_out


def test_sorting_by_a_feature_makes_it_no_id(tmp_path):
    frame = noisy().assign(area=np.sort(np.random.default_rng(0).choice(900_000, 200, replace=False)))
    assert "area" in read_saved(frame, tmp_path).schema.inputs


@pytest.mark.parametrize("title", ["paid", "humid", "width", "bmi_index"])
def test_a_title_that_only_resembles_an_ids_is_a_feature(tmp_path, title):
    assert title in read_saved(noisy().rename(columns={"x1": title}), tmp_path).schema.inputs


def test_an_index_that_pandas_saved_is_no_feature(tmp_path):
    frame = noisy().set_axis(pd.Index(np.arange(200) * 7 % 401, name="visit"))
    frame.to_parquet(tmp_path / "named.parquet")
    frame.rename_axis(None).to_parquet(tmp_path / "bare.parquet")
    frame.rename_axis(None).to_csv(tmp_path / "bare.csv")
    for file in tmp_path.iterdir():
        assert list(read(file, feature_columns=("*",)).schema.inputs) == ["x0", "x1", "x2"]


def test_inspect_shows_each_columns_role_and_type_and_why_one_is_left_out(asgdro, tmp_path):
    noisy().assign(id=range(200), town=np.resize(list("abc"), 200)).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--feature_columns", "x0", "town", "i*", "--groupby", "group"]
    columns = {each.pop("column"): each for each in inspect(asgdro, tmp_path / "t.csv", *flags)["columns"]}
    assert {title: (each["role"], each["type"]) for title, each in columns.items()} == {
        "label": ("label", "class"),
        "group": ("group", "category"),
        "x0": ("input", "number"),
        "town": ("input", "category"),
        **dict.fromkeys(["id", "x1", "x2"], ("left out", "")),
    }
    assert "looks like an id" in columns["id"]["reason"]
    assert "No flag gives it a role" in asgdro("inspect", "--dataset", tmp_path / "t.csv", *flags).out


AMOUNTS = noisy().x0 * 10 + noisy().x1


@pytest.mark.parametrize(
    ("label", "copy"),
    [
        (noisy().label, (noisy().label == "yes") * 7.5),
        (noisy().label, noisy().label.map({"yes": "dead", "no": "alive"})),
        (noisy().label, noisy().label.map({"yes": "2020-01-05", "no": None})),
        (noisy().label, (noisy().label == "yes").astype(float).mask(noisy().index == 3)),
        (AMOUNTS, AMOUNTS * 100),
        (AMOUNTS, (AMOUNTS * 0.9).mask(noisy().index == 3)),
        (AMOUNTS, np.exp(-AMOUNTS / 10)),
        (AMOUNTS, pd.qcut(AMOUNTS, 3, ["low", "mid", "high"])),
    ],
)
def test_a_copy_of_the_label_is_refused_unless_it_is_named(tmp_path, label, copy):
    frame = noisy().assign(label=label, outcome=copy)
    with pytest.raises(UserError, match=r"copy the label.*: outcome\."):
        read_saved(frame, tmp_path)
    assert "outcome" in read_saved(frame, tmp_path, feature_columns=("*", "outcome")).schema.inputs


def test_columns_that_copy_the_classes_together_are_refused_and_one_of_them_is_not(tmp_path):
    frame = noisy().assign(label=np.resize(list("abc"), 200))
    frame = frame.join(pd.get_dummies(frame.label, dtype=int))
    with pytest.raises(UserError, match=r"copy the label.*: a; b; c\."):
        read_saved(frame, tmp_path)
    assert "a" in read_saved(frame.drop(columns=["b", "c"]), tmp_path).schema.inputs


@pytest.mark.parametrize(
    ("label", "strong"),
    [
        (noisy().label, (noisy().label == "yes") * 100 + noisy().x1),
        (noisy().label, (noisy().label == "yes") ^ (np.arange(200) == 150)),
        (AMOUNTS, AMOUNTS + noisy().x2 / 10),
    ],
)
def test_a_strong_predictor_is_no_copy(tmp_path, label, strong):
    assert "strong" in read_saved(noisy().assign(label=label, strong=strong), tmp_path).schema.inputs


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("subset", ["train", "val", "test"]),
        ("Usage", ["Training", "Dev", "Testing"]),
        ("partition", [0, 1, 2]),
    ],
)
def test_splits_under_another_name_are_used(tmp_path, title, cells):
    found = read_saved(noisy().assign(**{title: np.resize(cells, 200)}), tmp_path)
    assert np.array_equal(found.summary.splits, np.arange(200) % 3)
    assert title not in found.schema.inputs


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"is_train": [0, 1]}, "is_train .* seems to mark a split"),
        ({"train": [True, False]}, "train .* seems to mark a split"),
        ({"set": ["train", "holdout"]}, "has the split 'holdout'"),
        ({"Usage": ["Training", "PublicTest", "PrivateTest"]}, "has the split 'publictest'"),
        ({"a": ["train", "test"], "b": ["test", "train"]}, "splits in a; b"),
        ({"part": ["train", "test", "holdout"]}, "has the split 'holdout'"),
    ],
)
def test_splits_that_are_unclear_are_refused(tmp_path, columns, message):
    with pytest.raises(UserError, match=message):
        read_saved(noisy().assign(**{title: np.resize(c, 200) for title, c in columns.items()}), tmp_path)


def test_a_train_among_vehicles_is_no_split(tmp_path):
    frame = noisy().assign(travel=np.resize(["train", "bus", "car"], 200))
    assert read_saved(frame, tmp_path).schema.inputs["travel"] == "category"


def test_evaluate_leaves_out_what_was_trained_on_in_any_table(asgdro, tmp_path):
    old, new = noisy(), noisy(30, seed=1)
    model = trained(old, tmp_path)
    is_training = (pd.read_csv(tmp_path / "run" / "split.csv").split == "train").to_numpy()
    expected = evaluate(model, pd.concat([old[~is_training], new]))
    grown = pd.concat([old, new]).sort_values("x1").iloc[:, ::-1].assign(note="later")
    grown.astype({"x2": "float32"}).to_parquet(tmp_path / "grown.parquet")
    grown.to_csv(tmp_path / "grown.csv")
    for data in (grown, tmp_path / "grown.csv", tmp_path / "grown.parquet"):
        found = evaluate(tmp_path / "run", data)
        assert (found.hits, found.counts, found.left_out) == (
            expected.hits,
            expected.counts,
            is_training.sum(),
        )
    assert evaluate(model, old[:50]).left_out == is_training[:50].sum()
    with pytest.raises(UserError, match=r"trained on all of these.*include_training_rows"):
        evaluate(model, old[is_training])

    command = ["evaluate", tmp_path / "run", tmp_path / "grown.csv", "--format", "json"]
    assert f"{is_training.sum()} example(s) have an input that was trained on" in asgdro(*command).err
    assert sum(json.loads(asgdro(*command, "--include_training_rows").out)["counts"].values()) == 230


def test_evaluate_keeps_rows_whose_repeats_are_natural(tmp_path):
    def visits(seed):
        return noisy(seed=seed)[["label", "group"]].assign(ward=np.resize(list("abcd"), 200))

    found = evaluate(trained(visits(0), tmp_path), visits(1))
    assert (sum(found.counts.values()), found.left_out) == (200, 0)


def test_evaluate_knows_a_picture_under_another_name(tmp_path):
    for i in range(24):
        write_image(tmp_path / "old" / "ab"[i % 2] / f"{i}.png", 100, size=8)
    model = trained(tmp_path / "old", tmp_path, hparams=TINY)
    for file in list((tmp_path / "old").rglob("*.png")):
        file.rename(file.with_stem(f"renamed {file.stem}"))
    (tmp_path / "old").rename(tmp_path / "new")
    found = evaluate(model, tmp_path / "new")
    assert (found.counts, found.left_out) == ({"a": 4, "b": 4}, 16)


@pytest.mark.parametrize("labels_are_the_folders", [True, False])
def test_tables_beside_folders_must_agree_with_them(tmp_path, labels_are_the_folders):
    write_domains(tmp_path / "set" / "images", ["north", "south"])
    files = sorted((tmp_path / "set").rglob("*.png"))
    labels = [f.parent.name.upper() if labels_are_the_folders else i % 2 for i, f in enumerate(files)]
    frame = pd.DataFrame(
        {"path": [f.relative_to(tmp_path / "set") for f in files], "label": labels, "group": 0}
    )
    frame[:14].to_csv(tmp_path / "set" / "train.csv")
    frame[14:].to_csv(tmp_path / "set" / "test.csv")
    if labels_are_the_folders:
        assert load_data(str(tmp_path / "set"), TINY).task.class_names == ("dog", "house")
    else:
        with pytest.raises(UserError, match=r"two ways.*--layout tables"):
            load_data(str(tmp_path / "set"), TINY)
        assert load_data(str(tmp_path / "set"), TINY, layout="tables").task.class_names == ("0", "1")


def test_a_class_that_only_the_held_out_domain_has_is_refused(tmp_path):
    write_domains(tmp_path, ["day", "dusk", "night"])
    for i in range(5):
        write_image(tmp_path / "day" / "owl" / f"owl{i}.png", 120)
    with pytest.raises(UserError, match=r"Only day has images of owl.*--test_envs"):
        load_data(str(tmp_path), TINY)
    assert "owl" in load_data(str(tmp_path), TINY, test_envs=(2,)).task.class_names


class Augmenting(torch.utils.data.Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return 40

    def __getitem__(self, i):
        return torch.full((3,), i + self.noise()), i % 2, 0


@pytest.mark.parametrize(
    "noise", [lambda: torch.rand(()).item(), np.random.rand, np.random.default_rng(0).random]
)
def test_a_dataset_that_augments_needs_its_splits_given(tmp_path, noise):
    with pytest.raises(UserError, match=r"test examples would be augmented.*train"):
        trained(Augmenting(noise), tmp_path)
    trained({"train": Augmenting(noise), "val": Augmenting(lambda: 0.5)}, tmp_path)
    assert (tmp_path / "run" / "done").exists()
