"""What commit 169a909 computed and stored, against this release."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from asgdro_plugin import load_run
from asgdro_plugin.methods.algorithms.supervised import Supervised
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import plan
from tests.compatibility.own_data import FLAGS, HPARAMS, write_own_data
from tests.compatibility.seeded_runs import CASES, records_of, write_fixed_clip
from tests.support import FIXTURES, contents, read_records, write_domains

STORED = FIXTURES / "format_1"
ONE_EXAMPLE = 0.011  # Of the smallest group or split that is scored. Rounding may tip it.


@pytest.fixture(scope="module")
def fixed_clip(tmp_path_factory):
    return write_fixed_clip(tmp_path_factory.mktemp("fixed_clip"))


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_gives_the_released_records(case, tmp_path, fixed_clip):
    released = json.loads((STORED / "seeded_records.json").read_text())[case]
    for old, new in zip(released, records_of(case, tmp_path, fixed_clip), strict=True):
        assert new.keys() == old.keys()
        for key, value in old.items():
            if "acc" in key:
                value = pytest.approx(value, abs=ONE_EXAMPLE)
            elif key in ("loss", "group_weights"):
                value = pytest.approx(value, rel=1e-4)
            assert new[key] == value, key


def test_a_stored_sweep_is_found_resumed_and_reported(asgdro, tmp_path):
    sweep = shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    finished, stopped = (next(sweep.glob(f"runs/*_{name}_*")) for name in ("ERM", "ASGDRO"))
    untouched, begun = contents(finished), read_records(stopped)
    printed = asgdro("sweep", "launch", sweep / "sweep.toml")
    assert printed.err.startswith("4 jobs: 1 done, 1 incomplete, 2 not started")
    assert "resuming at step 3" in (stopped / "train.log").read_text()
    assert (contents(finished), read_records(stopped)[:2]) == (untouched, begun)
    report = asgdro("report", sweep, "--format", "json")
    assert (report.err, {row["trials"] for row in json.loads(report.out)}) == ("", {2})


@pytest.fixture
def own_sweep(asgdro, tmp_path):
    """Its data has moved from /data."""
    sweep, datasets = (
        shutil.copytree(STORED / "own_sweep", tmp_path / "sweep"),
        write_own_data(tmp_path / "data"),
    )
    flags = ["--datasets", *datasets, *FLAGS, "--hparams", HPARAMS, "--n_trials", 2, "--output_dir", sweep]
    return sweep, datasets, lambda *more: asgdro("sweep", "launch", *flags, *more)


def test_a_stored_sweep_on_own_data_goes_on_after_a_move(asgdro, own_sweep):
    sweep, datasets, launch = own_sweep
    names, stopped = (sweep / ".jobs").read_text().split(), next(sweep.glob("t_*"))
    assert launch().err.startswith("4 jobs: 1 done, 1 incomplete, 2 not started")
    assert launch().err.startswith("4 jobs: 4 done")
    assert "resuming at step 1" in (stopped / "train.log").read_text()
    seeds = [read_records(sweep / name)[-1]["args"]["seed"] for name in names]
    assert seeds == [919115904, 881626718, 1484224271, 728309477]
    assert {tuple(load_run(run).class_names) for run in sweep.glob("*trial1")} == {("10", "2")}
    report = asgdro("report", sweep, "--format", "json")
    rows = {(row["dataset"], row["algorithm"], row["trials"]) for row in json.loads(report.out)}
    assert (report.err, rows) == ("", {(dataset, "ERM", 2) for dataset in datasets})
    asgdro("hessian", stopped)


def test_a_stored_sweep_notices_other_labels_by_its_own_formula(asgdro, own_sweep):
    _, datasets, launch = own_sweep
    command = shlex.split(launch("--dry_run").out.splitlines()[0])[1:]
    del command[command.index("--began_at") :]
    table = Path(datasets[0])
    table.write_text(table.read_text().replace("0.png,10", "0.png,2"))
    assert "inputs, labels or splits have changed" in asgdro(*command, status=2).err
    printed = launch("--dry_run").err
    assert ("The data has changed: 1 run(s)" in printed, "1 done, 3 not started" in printed) == (True, True)


def test_a_stored_sweep_takes_no_look_alike_for_its_data(asgdro, own_sweep, tmp_path):
    sweep, (_, folder), launch = own_sweep
    assert "changed" not in launch("--group_column", "label", "--datasets", own_sweep[1][0], "--dry_run").err
    other = shutil.copytree(folder, tmp_path / "noisy")
    flags = ["sweep", "launch", *FLAGS, "--output_dir", sweep, "--dry_run", "--datasets", other]
    assert "is taken for /data/folder" in asgdro(*flags).err
    assert "cannot tell" in asgdro(*flags, folder, status=2).err


def test_a_table_has_the_fingerprint_that_its_stored_runs_hold(tmp_path):
    rows = "".join(f'"süd {i}\r\n, x",{i % 2},{i // 10}\r\n' for i in range(20))
    (tmp_path / "a.csv").write_bytes(f"text,label,group\r\n{rows}".encode("cp1252"))
    checked = plan(Job(dataset=str(tmp_path / "a.csv"), output_dir=tmp_path / "run"))
    assert checked.fingerprint().released == "12 training examples, hash 39cc06ab4706"


def test_a_stored_sweep_keeps_its_defaults_and_its_own_rows(asgdro, tiny_pacs, tmp_path):
    flags = ["--datasets", "PACS", "--algorithms", "GroupDRO", "--data_dir", tiny_pacs, "--test_envs", 0]
    flags += ["--n_hparams", 1, "--n_trials", 1, "--steps", 2]
    flags += ["--hparams", '{"backbone": "small_cnn", "image_size": 2, "num_workers": 0}']
    old, new = tmp_path / "runs" / "old", tmp_path / "runs" / "new"
    name = "PACS_GroupDRO_test0_16d1faca22_draw0_trial0"
    old.mkdir(parents=True)
    (old / ".jobs").write_text(f"{name}\n")  # All that a sweep holds before its first job starts.
    for folder, batch_norm in [(old, None), (new, "joint")]:
        asgdro("sweep", "launch", *flags, "--output_dir", folder)
        (run,) = folder.glob("PACS*")
        assert read_records(run)[0]["hparams"].get("batch_norm") == batch_norm
    assert (old / name / "done").exists()
    rows = json.loads(asgdro("report", tmp_path / "runs", "--format", "json").out)
    assert {(row["algorithm"], row["trials"]) for row in rows if row["trials"]} == {
        ("GroupDRO", 1),
        ("GroupDRO (defaults 1)", 1),
    }


def test_a_stored_run_resumes_on_its_defaults(tmp_path, monkeypatch):
    """Its record has no version, and it trained all of a ResNet where a new run trains a head."""
    write_domains(tmp_path / "photos", ["day", "night"])
    job = Job(dataset=str(tmp_path / "photos"), output_dir=tmp_path / "run")
    with monkeypatch.context() as released:
        released.setattr(Supervised, "revised", classmethod(lambda *_: {}))
        begun = plan(job)
    assert (begun.algorithm.backbone, plan(job).algorithm.trainable_blocks) == ("resnet18.a1_in1k", 0)
    assert plan(job).with_defaults_of(begun.identity).algorithm == begun.algorithm
