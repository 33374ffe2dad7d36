"""A run belongs to its data's content."""

import json
import os
import random
import shlex
import shutil

import pandas as pd
import pytest

from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.features import digests
from asgdro_plugin.runs.folder_store import FolderStore
from asgdro_plugin.runs.plan import plan
from tests.support import LISTING, contents, read_records, write_domains, write_image, write_pictures

SMALL = {"backbone": "small_cnn", "image_size": 2, "batch_size": 4}


def without_splits(table):
    pd.read_csv(table).drop(columns="split").to_csv(table, index=False)
    return table


def edited(table, row, column, values):
    frame = pd.read_csv(table, dtype=str)
    frame.loc[row, column] = next(value for value in values if value != frame.loc[row, column])
    frame.to_csv(table, index=False)


def resaved(table, name, write):
    write(pd.read_csv(table), table.with_name(name))
    return {"dataset": table.with_name(name)}


def moved(table, _):
    return {"dataset": table.parent.rename(table.parent.with_name("elsewhere")) / table.name}


def renamed_file(table, row):
    (table.parent / f"img/{row}.png").rename(table.parent / "new.png")
    edited(table, row, "path", ["new.png"])


def other_column(table, _):
    pd.read_csv(table).assign(other=lambda frame: 1 - frame.label).to_csv(table, index=False)
    return {"label_column": "other"}


SAME = {
    "nothing": lambda table, row: None,
    "place": moved,
    "date": lambda table, row: os.utime(table.parent / f"img/{row}.png", (0, 0)),
    "file name": renamed_file,
    "line ends": lambda table, row: table.write_text(table.read_text(), "utf-16", newline="\r\n") and None,
    "workbook": lambda table, row: resaved(table, "u.xlsx", pd.DataFrame.to_excel),
    "floats": lambda t, row: resaved(t, "u.csv", lambda f, path: f.astype({"label": float}).to_csv(path)),
    "sorted": lambda t, row: resaved(t, "u.csv.gz", lambda f, path: f.sort_values("path").to_csv(path)),
    "limit": lambda table, row: {"hparams": {"max_rows": 99}},
    "stated default": lambda table, row: {"hparams": {"rho": 0.2}},
}
OTHER = {
    "label": lambda table, row: edited(table, row, "label", "01"),
    "group": lambda table, row: edited(table, row, "group", "ab"),
    "file": lambda table, row: write_image(table.parent / f"img/{row}.png", 120, size=4),
    "row": lambda t, row: resaved(t, "t.csv", lambda f, path: f.drop(row).to_csv(path)),
    "label column": other_column,
    "groupby": lambda table, row: {"groupby": "label"},
    "setting": lambda table, row: {"hparams": {"rho": 0.3}},
    "steps": lambda table, row: {"steps": 2},
}


@pytest.fixture
def train(asgdro):
    def call(folder, *, hparams=(), status=0, **flags):
        flags = {"steps": 1, "hparams": json.dumps(SMALL | dict(hparams)), "output_dir": folder} | flags
        return asgdro("train", *(w for n, v in flags.items() for w in (f"--{n}", v)), status=status)

    return call


def trials_by_cell(asgdro, root):
    rows = json.loads(asgdro("report", root, "--format", "json").out)
    rows = [r for r in rows if r["metric"] == "acc" and r["selection"] in ("validation", "training_domain")]
    return sorted(row["trials"] for row in rows)


@pytest.mark.parametrize("seed", range(2 * len(SAME | OTHER)))
def test_two_runs_are_pooled_exactly_when_they_should_be(asgdro, train, tmp_path, seed):
    chance, change = random.Random(seed), list(SAME | OTHER)[seed // 2]
    table = write_pictures(tmp_path / "data")
    if seed % 2:
        without_splits(table)
    first, second = chance.sample(range(9), 2)
    train(tmp_path / "runs" / "a", dataset=table, trial_seed=first)
    flags = {"dataset": table} | ((SAME | OTHER)[change](table, chance.randrange(32)) or {})
    train(tmp_path / "runs" / "b", trial_seed=second, **flags)
    assert trials_by_cell(asgdro, tmp_path / "runs") == ([2] if change in SAME else [1, 1]), change


def fingerprint(dataset, hparams=None, **flags):
    return plan(
        Job(dataset=str(dataset), output_dir="none", hparams=json.dumps(hparams or {}), **flags)
    ).fingerprint()


def test_given_splits_count_and_drawn_ones_do_not(tmp_path, tiny_pacs, wilds_data):
    table = write_pictures(tmp_path)
    before = fingerprint(table)
    edited(table, 0, "split", ["test"])
    assert fingerprint(table).examples != before.examples
    drawn = [
        (without_splits(table), {}, {"trial_seed": 1}),
        ("PACS", {"data_dir": tiny_pacs}, {"test_envs": (1,), "hparams": {"image_size": 9}}),
        ("poverty", {"data_dir": wilds_data}, {"fold": "B"}),
    ]
    for dataset, flags, other in drawn:
        first, second = fingerprint(dataset, **flags), fingerprint(dataset, **flags, **other)
        assert (first[:2] == second[:2], first.order == second.order) == (True, False), dataset


def test_texts_and_vectors_count_by_their_values(tmp_path):
    frame = pd.DataFrame({"x": [i / 7 for i in range(20)], "on": [True, False] * 10, "label": [0, 1] * 10})
    frame = frame.assign(group="g", text=[f"a {i}" for i in range(20)])
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True, double_precision=15)
    frame.to_excel(tmp_path / "a.xlsx")
    frame.replace({"a 3": "b", 1 / 7: 0.2}).to_parquet(tmp_path / "changed.parquet")
    for flags in ({}, {"feature_columns": ("x", "on")}):
        *alike, changed = (fingerprint(file, **flags).examples for file in sorted(tmp_path.iterdir()))
        assert set(alike) == {alike[0]} != {changed}


def test_a_plugin_that_draws_by_trial_is_one_data_set(plugin):
    plugin("""
import numpy as np
from asgdro_plugin.plugins import DatasetSpec, register_dataset, with_fixed_splits

def load(spec, request):
    x, codes = np.random.default_rng(request.trial_seed).random((6, 2)), np.arange(6)
    return with_fixed_splits(x, codes % 2, 0 * codes, codes % 3, "ab", "g")

register_dataset(DatasetSpec("Drawn", load))
""")
    first, second = fingerprint("Drawn"), fingerprint("Drawn", trial_seed=1)
    assert (first.examples == second.examples, first.order == second.order) == (True, False)


@pytest.fixture
def stopped(train, monkeypatch):
    """Trains until the first checkpoint is on disk."""

    def call(folder, **flags):
        save = FolderStore.save

        def save_and_die(store, state):
            save(store, state)
            raise KeyboardInterrupt

        with monkeypatch.context() as patched:
            patched.setattr(FolderStore, "save", save_and_die)
            train(folder, status=130, **flags)

    return call


@pytest.mark.parametrize("kind", ["table", "folder", "named"])
def test_a_run_resumes_on_a_copy_and_not_on_other_pictures(train, stopped, tmp_path, kind):
    def at(place):
        own = {"table": place / "t.csv", "folder": place / "PACS"}.get(kind)
        return {"steps": 3, "checkpoint_freq": 1} | (
            {"dataset": own} if own else {"dataset": "PACS", "data_dir": place}
        )

    data, run = tmp_path / "data", tmp_path / "run"
    write_pictures(data) if kind == "table" else write_domains(data / "PACS")
    train(tmp_path / "whole", **at(data))
    stopped(run, **at(data))
    copy, before = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile), contents(run)
    picture = next(data.rglob("*.png"))
    status = picture.stat()
    picture.write_bytes(picture.read_bytes()[:-1] + b"x")  # Of the same size and date.
    os.utime(picture, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "inputs, labels or splits have changed" in train(run, status=2, **at(data)).err
    assert contents(run) == before
    assert "resuming at step 1" in train(run, **at(copy)).err
    resumed, whole = (read_records(folder, ("step_time", "args")) for folder in (run, tmp_path / "whole"))
    assert resumed == whole


def test_a_run_does_not_resume_on_a_sorted_table(train, stopped, tmp_path):
    table = without_splits(write_pictures(tmp_path))
    stopped(tmp_path / "run", dataset=table)
    assert "in another order" in train(tmp_path / "run", status=2, **SAME["sorted"](table, 0)).err


def test_local_weights_count_by_content(tmp_path):
    def identity(name, content):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "model.safetensors").write_bytes(content)
        hparams = json.dumps({"backbone": str(tmp_path / name)})
        found = plan(Job(dataset="ColoredDigits", output_dir="none", hparams=hparams)).config
        return found.identity(), RunKey.of(found)

    assert identity("a", b"1") == identity("b", b"1")
    assert all(x != y for x, y in zip(identity("a", b"1"), identity("a", b"2"), strict=True))


def test_unchanged_files_are_not_read_again(tmp_path, monkeypatch):
    table, read = write_pictures(tmp_path), []
    fingerprint(table)
    original = digests._read
    monkeypatch.setattr(
        digests, "_read", lambda paths, store: read.extend(paths.values()) or original(paths, store)
    )
    write_image(tmp_path / "img" / "3.png", 0)
    fingerprint(table, trial_seed=1)
    assert read == [str(tmp_path / "img" / "3.png")]


@pytest.fixture
def launch(asgdro, tmp_path):
    def call(dataset, trials, *flags):
        flags += ("--n_trials", trials, "--n_hparams", 1, "--steps", 1, "--hparams", json.dumps(SMALL))
        return asgdro("sweep", "launch", "--datasets", dataset, *flags, "--output_dir", tmp_path / "sweep")

    return call


def test_a_sweep_goes_on_after_a_move_and_starts_afresh_after_a_change(asgdro, launch, tmp_path):
    table = without_splits(write_pictures(tmp_path / "data"))
    planned = launch(table, 2, LISTING).out
    launch(table, 1)
    table = moved(table, 0)["dataset"].rename(tmp_path / "elsewhere" / "u.csv")
    printed = launch(table, 2, LISTING)
    assert printed.err.startswith("2 jobs: 1 done, 1 not started")
    assert printed.out == planned.splitlines(keepends=True)[1].replace(
        "data/t.csv", "elsewhere/u.csv"
    ).replace("sweep/t_", "sweep/u_")
    edited(table, 5, "label", "01")
    printed = launch(table, 2)
    assert ("The data has changed: 1 run(s)" in printed.err, "2 not started" in printed.err) == (True, True)
    assert trials_by_cell(asgdro, tmp_path / "sweep") == [1, 2]


def test_a_job_that_started_on_edited_data_does_not_count_as_done(asgdro, launch, tmp_path):
    table = write_pictures(tmp_path / "data")
    command = shlex.split(launch(table, 1, LISTING).out)[1:]
    edited(table, 5, "label", "01")
    asgdro(*command)
    edited(table, 5, "label", "01")
    assert "1 not started" in launch(table, 1, LISTING).err
    assert "changed" not in launch(table, 1, LISTING, "--groupby", "label").err


def test_a_sweep_on_a_named_set_notices_other_data(asgdro, launch, tiny_pacs, tmp_path):
    launch("PACS", 1, "--data_dir", tiny_pacs, "--test_envs", 0)
    flags = ("--data_dir", shutil.copytree(tiny_pacs, tmp_path / "copy"), "--test_envs", 0)
    assert launch("PACS", 1, *flags).err.startswith("1 jobs: 1 done")
    write_image(tmp_path / "copy" / "PACS" / "photo" / "dog" / "photo_0.png", 0)
    assert "The data has changed" in launch("PACS", 2, *flags).err
    assert launch("PACS", 2, *flags).out == "2 jobs: 2 done\n"
    assert trials_by_cell(asgdro, tmp_path / "sweep") == [1, 2]
    assert "saw different data" in asgdro("report", tmp_path / "sweep").err
