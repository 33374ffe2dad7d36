"""What commit 169a909 stored, against this release."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from asgdro_plugin import load_run
from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.migration.checksums import Checksum
from asgdro_plugin.runs.plan import plan
from tests.compatibility.own_data import FLAGS, HPARAMS, write_own_data
from tests.compatibility.samples import PLAIN
from tests.support import FIXTURES, LISTING, contents, read_only_copy, read_records, write_image

STORED = FIXTURES / "format_1"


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
    sweep = shutil.copytree(STORED / "own_sweep", tmp_path / "sweep")
    datasets = write_own_data(tmp_path / "data")

    def launch(*more, on=datasets):
        flags = ["--datasets", *on, *FLAGS, "--hparams", HPARAMS, "--n_trials", 2, "--output_dir", sweep]
        return asgdro("sweep", "launch", *flags, *more)

    return sweep, datasets, launch


def test_a_stored_sweep_on_own_data_goes_on_after_a_move(asgdro, own_sweep):
    sweep, datasets, launch = own_sweep
    names, stopped = (sweep / ".jobs").read_text().split(), next(sweep.glob("t_*"))
    assert launch().err.startswith("4 jobs: 1 done, 1 incomplete, 2 not started")
    assert launch().err.startswith("4 jobs: 4 done")
    assert "resuming at step 1" in (stopped / "train.log").read_text()
    seeds = [read_records(sweep / name)[-1]["args"]["seed"] for name in names[:2]]
    assert seeds == [919115904, 881626718]
    assert {tuple(load_run(run).class_names) for run in sweep.glob("*trial1")} == {("10", "2")}
    report = asgdro("report", sweep, "--format", "json")
    rows = {(row["dataset"], row["algorithm"], row["trials"]) for row in json.loads(report.out)}
    assert (report.err, rows) == ("", {(dataset, "ERM", 2) for dataset in datasets})
    asgdro("hessian", stopped)


def test_a_stored_sweep_notices_other_labels_by_its_own_formula(asgdro, own_sweep):
    _, datasets, launch = own_sweep
    command = shlex.split(launch(LISTING).out.splitlines()[0])[1:]
    table = Path(datasets[0])
    table.write_text(table.read_text().replace("0.png,10", "0.png,2"))
    assert "inputs, labels or splits have changed" in asgdro(*command, status=2).err
    printed = launch(LISTING).err
    assert ("The data has changed: 1 run(s)" in printed, "1 done, 3 not started" in printed) == (True, True)


def test_a_stored_sweep_keeps_its_defaults_and_its_own_rows(asgdro, tiny_pacs, tmp_path):
    flags = ["--datasets", "PACS", "--algorithms", "GroupDRO", "--data_dir", tiny_pacs, "--test_envs", 0]
    flags += ["--n_hparams", 1, "--n_trials", 1, "--steps", 2]
    flags += ["--hparams", '{"backbone": "small_cnn", "image_size": 2, "num_workers": 0}']
    old, new = tmp_path / "runs" / "old", tmp_path / "runs" / "new"
    old.mkdir(parents=True)
    (old / ".jobs").write_text("PACS_GroupDRO\n")  # All that a sweep holds before its first job starts.
    for folder, batch_norm in [(old, "per_group"), (new, "joint")]:
        asgdro("sweep", "launch", *flags, "--output_dir", folder)
        (run,) = folder.glob("PACS*")
        assert read_records(run)[0]["hparams"].get("batch_norm") == batch_norm
    rows = json.loads(asgdro("report", tmp_path / "runs", "--format", "json").out)
    assert {(row["algorithm"], row["trials"]) for row in rows if row["trials"]} == {
        ("GroupDRO (batch_norm joint)", 1),
        ("GroupDRO (batch_norm per_group)", 1),
    }


def test_a_stored_sweep_takes_no_look_alike_for_its_data(asgdro, own_sweep, tmp_path):
    _, (table, folder), launch = own_sweep
    assert "changed" not in launch("--group_column", "label", LISTING, on=[table]).err
    other = shutil.copytree(folder, tmp_path / "noisy")
    write_image(other / "x" / "2" / "1.png", 255, size=4)  # The checksum is of the labels alone.
    assert "2 not started" in launch(LISTING, on=[other]).err
    assert "1 done" in launch(LISTING, on=[other, folder]).err


def test_a_later_run_shares_a_table_only_once_a_launch_has_checked_the_data(asgdro, own_sweep):
    sweep, (_, folder), launch = own_sweep
    write_image(Path(folder) / "x" / "2" / "new.png", 0, size=4)
    assert "The data has changed" in launch(on=[folder]).err
    rows = json.loads(asgdro("report", sweep, "--format", "json", "--selection", "training_domain").out)
    assert sorted(row["trials"] for row in rows) == [1, 2]


def test_a_table_has_the_checksum_that_its_stored_runs_hold(tmp_path):
    rows = "".join(f'"süd {i}\r\n, x",{i % 2},{i // 10}\r\n' for i in range(20))
    (tmp_path / "a.csv").write_bytes(f"text,label,group\r\n{rows}".encode("cp1252"))
    checked = plan(
        Job(dataset=str(tmp_path / "a.csv"), output_dir=tmp_path / "run", hparams=json.dumps(PLAIN))
    )
    checks = [Checksum(f"12 training examples, hash {h}", "/a.csv", "", "") for h in ("39cc06ab4706", "0")]
    assert [check(checked, checked.load()) for check in checks] == [True, False]


def test_the_samples_open_from_a_folder_that_is_only_for_reading(asgdro, tmp_path):
    with read_only_copy(STORED, tmp_path / "stored") as stored:
        for sweep in ("sweep", "own_sweep"):
            assert json.loads(asgdro("report", stored / sweep, "--format", "json").out)
        assert "1 done, 1 incomplete" in asgdro("sweep", "status", stored / "sweep" / "sweep.toml").out
        assert [load_run(file).run.step for file in sorted(stored.rglob("last.pt"))] == [0, 2, 4, 2]
