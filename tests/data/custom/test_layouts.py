"""Folders, as data sets are shipped."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from asgdro_plugin.errors import UserError
from tests.support import inspect, load_data, write_domains

PETS = ["cat", "dog"]


def tree(root, *patterns, count=4):
    """``{a,b}`` stands for each of those names."""
    for pattern in patterns:
        if found := re.search(r"{(.*?)}", pattern):
            tree(root, *(pattern.replace(found[0], name, 1) for name in found[1].split(",")), count=count)
            continue
        (root / pattern).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            Image.new("RGB", (2, 2), (i, len(pattern), 0)).save(root / pattern / f"{i}.png")
    return root


def folders_of(split):
    return sorted({"/".join(Path(split.source.paths[row]).parts[-3:-1]) for row in split.rows})


def sizes(found):
    return {split: sum(counts.values()) for split, counts in found["counts"].items()}


@pytest.mark.parametrize(
    ("patterns", "levels", "groups", "expected"),
    [
        (["{training,validation,testing}/{cat,dog}"], "split/class", PETS, [8, 8, 8]),
        (["{TRAIN,Valid,test_set}/{cat,dog}"], "split/class", PETS, [8, 8, 8]),
        (["{train,test}/{cat,dog}"], "split/class", PETS, [6, 2, 8]),
        (["archive/{train,val}/{cat,dog}"], "archive/split/class", PETS, [8, 8]),
        (["{cat,dog}"], "class", PETS, [4, 2, 2]),
        (["{cat,dog}/{train,eval}"], "class/split", PETS, [8, 8]),
        (["{trainval,test}/{cat,dog}"], "split/class", PETS, [6, 2, 8]),
        (["train/{cat,dog}", "test/test_images"], "split/class", PETS, [6, 2]),
        (["{cat,dog}/images"], "class", PETS, [4, 2, 2]),
        (["{cat,dog}/{train,val}"], "class/split", PETS, [8, 8]),
        (
            ["{train,val,test}/{x,y}/{cat,dog}"],
            "split/domain/class",
            [f"group = {g}, label = {y}" for g in "xy" for y in PETS],
            [16, 16, 16],
        ),
        (["train/{cat,dog}", "test"], "split/class", PETS, [6, 2]),
        (["train/{cat,dog}", "test/unknown"], "split/class", PETS, [6, 2]),
        (
            ["seg_train/seg_train/{cat,dog}", "seg_test/seg_test/{cat,dog}", "seg_pred/seg_pred"],
            "split/class",
            PETS,
            [6, 2, 8],
        ),
        (["{x,y}/{train,val}/{cat,dog}"], "domain/split/class", ["x", "y"], [8, 8, 16]),
        (["{x,y}/{train,crossval,test,full}/{cat,dog}"], "domain/split/class", ["x", "y"], [8, 8, 16]),
        (["{x,y}/images/{cat,dog}"], "domain/images/class", ["x", "y"], [7, 1, 8]),
        (["images/{x,y}/{cat,dog}"], "images/domain/class", ["x", "y"], [7, 1, 8]),
        (["{x,y}/{cat,dog}", "y/cat/more", "x/.hidden"], "domain/class", ["x", "y"], [10, 2, 8]),
    ],
)
def test_common_layouts(asgdro, tmp_path, patterns, levels, groups, expected):
    found = inspect(asgdro, tree(tmp_path, *patterns), "--skip_files")
    assert (found["classes"], found["groups"], list(sizes(found).values())) == (PETS, groups, expected)
    assert f" as {levels}/image" in found["reading"][0]


def test_a_train_may_be_a_class(asgdro, tmp_path):
    for name, pattern in [("a", "{x,y}/{bus,train,test_tube}"), ("b", "{train,val}/{bus,train,test_tube}")]:
        assert inspect(asgdro, tree(tmp_path / name, pattern))["classes"] == ["bus", "test_tube", "train"]


def test_given_splits_are_used_under_the_protocol_of_domains(tmp_path):
    data = load_data(str(tree(tmp_path, "{x,y}/{train,val,test}/{cat,dog}")), trial_seed=3)
    found = {name: folders_of(split)[0].partition("/")[0] for name, split in data.evaluation.items()}
    held_out = {"env0_out": "val", "env0_in": "test"}
    assert found == held_out | {"env1_out": "val", "env1_in": "train", "env1_test": "test"}
    assert folders_of(data.train) == ["train/cat", "train/dog"]


@pytest.mark.parametrize(
    ("patterns", "classes_by_layout"),
    [
        (["{train,test,other}/{cat,dog}"], {"split/class": PETS, "domain/class": PETS}),
        (["{myTrain,myTest}/{cat,dog}"], {"split/class": PETS, "domain/class": PETS}),
        (
            ["{x,y}/{train,val,other}/{cat,dog}"],
            {"domain/split/class": PETS, "domain/class": ["other", "train", "val"]},
        ),
        (["cat/{p1,p2}", "dog/{p3,p4}"], {"domain/class": ["p1", "p2", "p3", "p4"], "class": PETS}),
        (["{cat,dog}/{images,masks}"], {"domain/class": ["images", "masks"], "class/images": PETS}),
        (["{a,b}/{x,y}/{cat,dog}"], {"domain/class": ["x", "y"], "*/domain/class": PETS}),
        (["{x,y}/{cat,dog}", "z"], {"class": ["x", "y", "z"], "domain/class": PETS}),
    ],
)
def test_two_readings_are_both_shown_and_each_works(asgdro, tmp_path, patterns, classes_by_layout):
    refusal = asgdro("inspect", "--dataset", tree(tmp_path, *patterns), status=2).err
    assert re.findall(r"--layout '(.*?)'", refusal) == list(classes_by_layout)
    for layout, classes in classes_by_layout.items():
        assert (
            inspect(asgdro, tmp_path, "--layout", layout, *["--test_envs"] * ("domain" in layout))["classes"]
            == classes
        )


def test_a_flag_states_what_no_structure_can_tell(asgdro, tmp_path):
    found = inspect(asgdro, tree(tmp_path, "{cat,dog}/{grass,water}"), "--layout", "class/domain/image")
    assert (found["classes"], found["groups"]) == (PETS, ["grass", "water"])


@pytest.mark.parametrize(
    ("patterns", "layout", "message"),
    [
        (["{train,test}"], None, "has no class folders"),
        (["{train,val,valid}/{cat,dog}"], None, "val and valid in .* are one split"),
        (["train/{cat,dog}", "val/images"], None, "'images', which training lacks. Validation needs labels"),
        (["{x_train,x_test,y_train,y_test}/{cat,dog}"], None, "may be splits"),
        (["{x,y}/{cat,dog}"], "domian/class", "no image where --layout domian/class"),
        (["{x,y}/{cat,dog}"], "domain/clas", "class once"),
        (["{x,y}/{cat,dog}"], "tables", "has no table"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, patterns, layout, message):
    with pytest.raises(UserError, match=message):
        load_data(str(tree(tmp_path, *patterns)), layout=layout)


def test_links_count_nothing_twice(asgdro, tmp_path):
    root = tree(tmp_path / "data", "{x,y}/{cat,dog}")
    for name, target in [("again", "."), ("up", ".."), ("far_up", tmp_path)]:
        (root / "x" / "cat" / name).symlink_to(target)
    printed = asgdro("inspect", "--dataset", root, "--format", "json")
    assert (sum(sizes(json.loads(printed.out)).values()), "x/cat/again leads back" in printed.err) == (
        16,
        True,
    )
    root = tree(tmp_path / "splits", "{train,test}/{cat,dog}")
    (root / "val").symlink_to("test")
    assert re.search("test/cat and .*val/cat one folder", asgdro("inspect", "--dataset", root, status=2).err)


def test_a_stray_picture_is_named_and_changes_nothing(asgdro, tmp_path):
    printed = asgdro("inspect", "--dataset", tree(tree(tmp_path, "{x,y}/{cat,dog}"), ".", "x", count=1))
    assert ("2 image(s) lie outside" in printed.err, "7 train, 1 val, 8 test" in printed.out) == (True, True)


def test_numbered_classes_are_in_numeric_order_except_in_domainbeds_sets(tmp_path):
    root = tree(tmp_path / "PACS", "{a,b,c,d}/{1,2,10}", count=2)
    assert load_data(str(root)).task.class_names == ("1", "2", "10")
    named = load_data("PACS", data_dir=tmp_path)
    assert named.task.class_names == ("1", "10", "2")
    assert load_data(str(root)).train.rows.tolist() == named.train.rows.tolist()


def test_a_named_set_is_found_in_a_doubled_folder_and_refused_with_splits_for_classes(tmp_path):
    write_domains(tmp_path / "PACS" / "kfold")
    assert load_data("PACS", data_dir=tmp_path).task.class_names == ("dog", "house")
    tree(tmp_path / "VLCS", "{c,l,s,v}/{train,crossval,test,full}/{0,1}")
    with pytest.raises(UserError, match=r"which are no classes.*--dataset"):
        load_data("VLCS", data_dir=tmp_path)


def test_hugging_faces_metadata(asgdro, tmp_path):
    for split in ("train", "validation"):
        rows = [{"file_name": f"{i}.png", "label": PETS[i % 2], "group": "g"} for i in range(4)]
        (tree(tmp_path, split) / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = load_data(str(tmp_path))
    assert (data.task.class_names, folders_of(data.evaluation["val"])[0]) == (
        tuple(PETS),
        f"{tmp_path.name}/validation",
    )


def test_kaggles_tables_with_ids_and_no_test_labels(tmp_path):
    tree(tmp_path, "{train,test}_images")
    (tmp_path / "train.csv").write_text("id,kind\n" + "".join(f"{i},{PETS[i % 2]}\n" for i in range(4)))
    (tmp_path / "test.csv").write_text("id\n0\n1\n")
    (tmp_path / "sample_submission.csv").write_text("id,kind\n0,cat\n1,cat\n")
    flags = {"path_column": "id", "label_column": "kind", "groupby": ("kind",)}
    data = load_data(str(tmp_path), **flags)
    test = data.evaluation["test"]
    assert (folders_of(test), test.targets.tolist()) == ([f"{tmp_path.name}/test_images"], [-1, -1])
    assert folders_of(data.train) == [f"{tmp_path.name}/train_images"]
    (tmp_path / "train.csv").write_text("id,kind\n0,cat\n1,\n")
    with pytest.raises(UserError, match=r"Line 3 of .*train\.csv has no kind"):
        load_data(str(tmp_path), **flags)


def test_tables_of_a_folder_are_never_doubled_or_dropped_in_silence(asgdro, tmp_path):
    rows = "text,label,group,split\n" + "".join(f"t{i},{i % 2},g,train\n" for i in range(8))
    for name in ("train", "test", "test_labels"):
        (tmp_path / f"{name}.csv").write_text(rows)
    printed = asgdro("inspect", "--dataset", tmp_path)
    assert ("not read: test_labels.csv" in printed.err, "6 train, 2 val, 8 test" in printed.out) == (
        True,
        True,
    )
    (tmp_path / "train (1).csv").write_text(rows)
    assert "may hold the same rows" in asgdro("inspect", "--dataset", tmp_path, status=2).err


def test_lists_beside_their_folders(asgdro, tmp_path):
    tree(tmp_path, "photo/{cat,dog}")
    for split, numbers in [("train", [0, 1]), ("val", [2]), ("test", [3])]:
        lines = (f"photo/{pet}/{i}.png {PETS.index(pet)}\n" for pet in PETS for i in numbers)
        (tmp_path / f"photo_{split}.txt").write_text("".join(lines))
    assert "--layout tables" in asgdro("inspect", "--dataset", tmp_path, status=2).err
    assert sizes(inspect(asgdro, tmp_path, "--layout", "tables")) == {"train": 4, "val": 2, "test": 2}
