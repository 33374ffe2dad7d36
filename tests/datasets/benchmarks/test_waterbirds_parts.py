import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.grouped import Role
from asgdro_plugin.datasets.benchmarks.bird_parts import GREY, HEAD, Bird, Hiding
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.plan import plan
from tests.datasets.wilds.layouts import small_model, write_layout
from tests.support import inspect, load_data, read_records

PARTS = [*sorted(HEAD), "back", "tail"]
SPLITS = ["test_whole", "test_no_head", "test_no_body", "test_head_control", "test_body_control"]


@pytest.fixture
def data_dir(tmp_path):
    """Pictures of 24 px. Each box is columns 4 to 15 of rows 6 to 17, and the head is its left third."""
    table = write_layout("waterbirds", tmp_path / "data") / "metadata.csv"
    metadata = pd.read_csv(table)
    metadata["img_id"] = numbers = 100 - metadata.index
    metadata.to_csv(table, index=False)
    cub, places = tmp_path / "data" / "CUB_200_2011", {"beak": "4.0 9.0", "back": "11.0 9.0"}
    (cub / "parts").mkdir(parents=True)
    unseen = (numbers[-1], "beak")  # So the last test bird shows no head.
    files = {
        "images.txt": map("{} {}".format, numbers, metadata.img_filename),
        "bounding_boxes.txt": (f"{number} 4.0 6.0 12.0 12.0" for number in numbers),
        "parts/parts.txt": (f"{i} {name}" for i, name in enumerate(PARTS, 1)),
        "parts/part_locs.txt": (
            f"{n} {i} {places.get(name, '0.0 0.0')} {int(name in places and (n, name) != unseen)}"
            for n in numbers
            for i, name in enumerate(PARTS, 1)
        ),
    }
    for name, lines in files.items():
        (cub / name).write_text("\n".join(lines) + "\n")
    return tmp_path / "data"


def hidden_in(data, name):
    split = data.evaluation[name]
    return (np.array(split.source.picture(int(split.rows[0]))) == GREY).all(2)


def test_each_split_hides_what_it_names(data_dir):
    data, plain = (load_data(name, data_dir=data_dir) for name in ("WaterbirdsParts", "waterbirds"))
    head, body = np.zeros((2, 24, 24), bool)
    head[6:18, 4:8] = body[6:18, 8:16] = True
    for name, expected in {"test_whole": head & body, "test_no_head": head, "test_no_body": body}.items():
        assert np.array_equal(hidden_in(data, name), expected)
    for name, part in {"test_head_control": head, "test_body_control": body}.items():
        patch = hidden_in(data, name)
        assert (patch.sum(), (patch & (head | body)).any(), patch[12, 20]) == (part.sum(), False, True)
    for name in SPLITS:
        assert torch.equal(data.evaluation[name].groups, plain.evaluation["test"].groups[:-1])
    pairs = [(data.train, plain.train), *((data.evaluation[n], plain.evaluation[n]) for n in ("val", "test"))]
    for ours, theirs in pairs:
        assert torch.equal(ours.source.load(ours.rows), theirs.source.load(theirs.rows))
    assert (data.selection_metric, *data.with_role(Role.VALIDATION)) == (plain.selection_metric, "val")


def test_masks_agree_with_a_plain_loop_and_share_out_the_box():
    random = np.random.default_rng(0)
    for _ in range(20):
        left, top, across, down = map(int, random.integers(1, 12, 4))
        head, body = (tuple(map(tuple, random.uniform(0, 16, (3, 2)))) for _ in range(2))
        bird = Bird((left, top, across, down), head, body)
        masks = {part: bird.pixels_of(part, 16, 14) for part in ("head", "body")}
        for y, x in np.ndindex(14, 16):
            nearest = min(head + body, key=lambda point, x=x, y=y: np.hypot(point[0] - x, point[1] - y))
            inside = left <= x < left + across and top <= y < top + down
            assert [masks[part][y, x] for part in masks] == [
                inside and nearest in own for own in (head, body)
            ]


def test_a_control_takes_all_there_is_outside_a_large_box():
    bird = Bird((1, 0, 9, 10), ((0, 0),), ((2, 2),))
    hidden = np.array(Hiding(bird, "body", True)(Image.new("RGB", (10, 10))))[:, :, 0] == GREY
    assert (hidden[:, 0].all(), hidden.sum()) == (True, 10)


def train(asgdro, data_dir, folder, *flags, dataset="WaterbirdsParts", **hparams):
    hparams = json.dumps({**small_model("waterbirds", data_dir), "image_size": 16, "epochs": 4, **hparams})
    flags = ["--dataset", dataset, "--data_dir", data_dir, "--hparams", hparams, *flags]
    printed = asgdro("train", *flags, "--output_dir", folder)
    return read_records(folder), printed


def test_it_trains_as_waterbirds_does_and_reports_each_split(asgdro, data_dir, tmp_path):
    plain, _ = train(asgdro, data_dir, tmp_path / "plain", dataset="waterbirds")
    for algorithm in ("ERM", "ASGDRO"):
        records, printed = train(asgdro, data_dir, tmp_path / "runs" / algorithm, "--algorithm", algorithm)
    scores = [key for key in plain[0] if key.startswith(("val_", "test_", "loss"))]
    assert [[r[key] for key in scores] for r in records] == [[r[key] for key in scores] for r in plain]
    assert "test_no_body_acc_wg" in printed.out
    rows = json.loads(asgdro("report", tmp_path / "runs", "--against", "ERM", "--format", "json").out)
    rows = {row["metric"]: row for row in rows if row["algorithm"] == "ASGDRO"}
    for split in SPLITS:
        row = rows[f"{split.removeprefix('test_')}_acc_wg"]
        assert row["examples_low"] <= row["examples_high"]
        assert row["worst_group_size"] in (2, 3)
    assert "Worst group, no head" in asgdro("report", tmp_path / "runs", "--format", "markdown").out
    asgdro("gradcam", tmp_path / "runs/ASGDRO", "--split", "test_no_head", "--output", tmp_path / "maps.png")
    assert not [
        w for w in inspect(asgdro, "WaterbirdsParts", "--data_dir", data_dir)["warnings"] if "two" in w
    ]


def test_it_infers_groups(asgdro, data_dir, tmp_path):
    records, _ = train(asgdro, data_dir, tmp_path / "run", infer_groups=True, xrm_steps=5)
    assert len(records[-1]["test_no_head_group_accs"]) == 4
    asgdro("hessian", tmp_path / "run", "--split", "test_no_head", "--k", 1, "--tolerance", 0.5)


@pytest.mark.parametrize("algorithm", ["ERM", "CLIP"])
def test_the_cache_tells_edits_apart(data_dir, tiny_clip, algorithm):
    model = {"backbone": "small_cnn", "image_size": 16, "trainable_blocks": 0}
    hparams = json.dumps(model if algorithm == "ERM" else {"clip_backbone": str(tiny_clip)})
    checked = plan(
        Job(dataset="WaterbirdsParts", algorithm=algorithm, data_dir=data_dir, hparams=hparams, output_dir="")
    )
    data = checked.dataset.load(checked.request)
    method = checked.algorithm.build(data.task).eval()
    cached, outputs = method.prepare(data), []
    for name in SPLITS:
        source, rows = cached.evaluation[name].source, data.evaluation[name].rows
        outputs.append(method(source.load(rows)))
        torch.testing.assert_close(outputs[-1], method(method.reading(data.train.source).load(rows)))
    assert len({tuple(each.flatten().tolist()) for each in outputs}) == len(SPLITS)


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_the_parts_are_in_the_fingerprint_and_their_line_ends_are_not(data_dir):
    def fingerprint():
        return plan(Job(dataset="WaterbirdsParts", data_dir=data_dir, output_dir="")).fingerprint().examples

    before, file = fingerprint(), data_dir / "CUB_200_2011/parts/part_locs.txt"
    file.write_text("\r\n".join(file.read_text().splitlines()[::-1]), "utf-8-sig", newline="")
    assert fingerprint() == before
    edit(file, "11.0", "12.0")
    assert fingerprint() != before


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("CUB_200_2011/parts/part_locs.txt", "100 9 0.0 0.0 0\n", "", "disagree on image 100"),
        ("CUB_200_2011/parts/part_locs.txt", "4.0", "4,0", r"Line 1 of .* is not in CUB's format"),
        ("CUB_200_2011/parts/parts.txt", "nape", "neck", "does not name the parts"),
        ("CUB_200_2011/bounding_boxes.txt", "12.0 12.0", "120.0 120.0", "resized or cropped"),
        ("CUB_200_2011/images.txt", "001.Bird", "002.Bird", "gives .* the img_id"),
        ("waterbirds_v1.0/metadata.csv", "img_id", "number", "no column img_id"),
    ],
)
def test_files_that_do_not_fit_are_refused(data_dir, file, old, new, message):
    edit(data_dir / file, old, new)
    with pytest.raises(UserError, match=message):
        load_data("WaterbirdsParts", data_dir=data_dir)


def test_missing_parts_stop_a_sweep_before_any_job(asgdro, data_dir, tmp_path):
    shutil.rmtree(data_dir / "CUB_200_2011")
    flags = ["--datasets", "WaterbirdsParts", "--data_dir", data_dir, "--output_dir", tmp_path / "runs"]
    assert "lacks bounding_boxes.txt" in asgdro("sweep", "launch", *flags, status=2).err
