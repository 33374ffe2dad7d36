import json
import shlex
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

from asgdro_plugin.errors import UserError
from asgdro_plugin.sweeps import slots
from asgdro_plugin.sweeps.expansion import expand
from asgdro_plugin.sweeps.experiment import Experiment
from asgdro_plugin.sweeps.stored_jobs import StoredJobs
from asgdro_plugin.sweeps.sweep_file import read_settings
from tests.datasets.domains.test_mnist import write_mnist
from tests.support import LISTING, ROOT

FILE = """# Größe
datasets = ["ColoredDigits"]
algorithms = ["ERM", "ASGDRO"]
n_trials = 2

[grid]
rho = [0.1, 1]
lr = [0.01, 0.1]
"""


def jobs_of(file, **flags):
    jobs = expand(read_settings(file, flags).experiments, StoredJobs(Path("out"))).jobs
    return [job.config.flags for job in jobs]


@pytest.mark.host
@pytest.mark.parametrize("single", [False, True])
def test_our_jobs_are_the_hosts(host, single):
    names = {"datasets": ["PACS", "DebugDigits"], "algorithms": ["ERM", "DPLCLIP_ASGDRO"]}
    theirs = import_module("domainbed.scripts.sweep").make_args_list(
        2, *names.values(), 1, 3, 7, "/data", "domain_generalization", 0.3, single, None
    )
    flags = {"n_trials": 2, "n_hparams_from": 1, "n_hparams": 3, "steps": 7, "holdout_fraction": 0.3}
    ours = expand(
        [Experiment(**names, **flags, data_dir="/data", single_test_envs=single)], StoredJobs(Path("out"))
    )
    ours = [{key: getattr(job.config.flags, key) for key in theirs[0]} for job in ours.jobs]
    assert json.loads(json.dumps(ours, default=str)) == theirs


def test_the_count_is_announced(asgdro, tmp_path):
    command = ["sweep", "launch", "--datasets", "pacs", "--output_dir", tmp_path / "out", LISTING]
    printed = asgdro(*command, "--single_test_envs")
    assert (printed.err, len(printed.out.splitlines())) == (
        "240 jobs: 240 not started. Would run 240.\n",
        240,
    )
    assert "600.\n360 of them serve leave-one-out" in asgdro(*command).err
    assert not (tmp_path / "out").exists()


def test_a_listed_command_is_the_same_job(asgdro, tmp_path):
    folder = tmp_path / "= a <b> & 'c' \"d\" _50% | $(e)"
    flags = [
        "--datasets",
        "ColoredDigits",
        "--steps",
        1,
        "--n_trials",
        1,
        "--grid",
        '{"rho": 1}',
        "--output_dir",
        folder,
    ]
    asgdro(*shlex.split(asgdro("sweep", "launch", *flags, "--dry_run").out)[1:])
    assert asgdro("sweep", "status", *flags).out == "1 jobs: 1 done\n"


def test_a_search_warns_once_of_an_unused_name(asgdro, tmp_path):
    flags = ["--datasets", "ColoredDigits", "--algorithms", "ERM", "--hparams", '{"xrm_lr": 1}', "--dry_run"]
    said = asgdro(
        "sweep", "launch", *flags, "--search", '{"lr": {"log": [0.1, 1]}}', "--output_dir", tmp_path
    )
    assert said.err.count("ERM does not use xrm_lr") == 1


@pytest.mark.parametrize("file", sorted((ROOT / "sweeps").glob("*.toml")), ids=lambda path: path.stem)
def test_every_sweep_file_expands(file):
    named = {"datasets": ["ColoredDigits"]} if file.stem in ("compare_heads", "tune_defaults") else {}
    counts = Counter(job.algorithm for job in jobs_of(file, **named))
    expected = {"smoke": 5, "domainbed_resnet50": 1320, "wilds": 6 + 7 * 18}
    grids = {"cmnist": 1, "multinli": 1, "metashift": 4, "civilcomments": 4, "celeba": 12, "waterbirds": 18}
    expected |= {name: 3 * 7 * 2 * 6 * more for name, more in grids.items()} | {"hcmnist": 3 * 2 * 8 * 4 * 6}
    expected |= {"cheap_modes": 40, "small_cmnist": 6, "small_hcmnist": 6, "small_pacs": 24, "main_table": 30}
    expected |= {"compare_heads": 3 * 20, "compare_domains": 2 * 20 * 4, "compare_last_block": 2 * 12}
    expected |= {"tune_waterbirds": 8 * 8, "compare_cmnist": 12, "tune_cmnist": 5 * 2, "best_cmnist": 5}
    expected |= {"tune_defaults": 9 * 5, "tune_waterbirds_again": 9 * 8, "best_waterbirds": 5}
    expected |= {"last_block_winners": 3 * 3, "pacs_resnet18": 4 * 3, "domainbed_table": 31 * 20 * 3}
    assert counts["ASGDRO"] == expected.get(file.stem, 0)
    if file.stem in ("main_table", "cmnist", "waterbirds", "celeba", "civilcomments"):
        assert len(counts.keys() - {"DFR"}) == 12
    prompted = {"domainbed_dplclip": 1320, "pacs_dplclip": 4 * 20 * 3, "tune_pacs": 3 * 4, "best_pacs": 4 * 3}
    assert counts["DPLCLIP_ASGDRO"] == prompted.get(file.stem, 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, encoding, newline):
    (tmp_path / "sweep.toml").write_text(FILE, encoding=encoding, newline=newline)
    assert Counter(job.algorithm for job in jobs_of(tmp_path / "sweep.toml")) == {"ERM": 4, "ASGDRO": 8}


def test_flags_override_the_file_and_find_the_same_folders(tmp_path):
    (tmp_path / "sweep.toml").write_text(f'data_dir = "data"\n{FILE}')
    every = jobs_of(tmp_path / "sweep.toml")
    assert every[0].data_dir == tmp_path / "data"
    some = jobs_of(
        tmp_path / "sweep.toml", n_trials=1, data_dir="moved", hparams={"rho": 1, "lr": 0.1, "num_workers": 1}
    )
    assert len(some) == 2
    assert {job.output_dir for job in some} < {job.output_dir for job in every}
    chosen = jobs_of(ROOT / "sweeps" / "wilds.toml", datasets=["CivilComments"], algorithms=["erm"])
    assert [(job.dataset, job.trial_seed) for job in chosen] == [
        ("civilcomments", trial) for trial in range(5)
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("n_trails = 3", "Did you mean 'n_trials'"),
        ("rho = 3", "go under hparams or grid"),
        ("hparams = {rh0 = 3}", "Did you mean 'rho'"),
        ("grid = {rho = [1, -1]}", "rho is -1"),
        ("grid = {rho = []}", "grid.rho is"),
        ("grid = {rho = [1]}\nhparams = {rho = 1}", "both in the grid"),
        ('steps = "many"', "steps is 'many'"),
        ("algorithms = [ERM]", "not valid TOML.*line 2"),
        ("grid = {momentum = [0, 0.9]}", "momentum has no effect"),
        ('[[experiment]]\ndata_dir = "a"\n[[experiment]]\ndata_dir = "b"', "different data folders"),
        ("[experiment]", r"\[\[experiment\]\]"),
        ("test_envs = [4]", "out of range"),
        ("n_hparams = 1_000_000_000_000", "limit of 100,000.*--max_jobs"),
    ],
)
def test_mistakes_in_a_file(tmp_path, line, message):
    (tmp_path / "sweep.toml").write_text(f'datasets = "PACS"\n{line}\n')
    with pytest.raises(UserError, match=message):
        jobs_of(tmp_path / "sweep.toml")


def test_workers_get_the_visible_gpus_and_a_share_of_the_cores(monkeypatch, asgdro, tmp_path):
    monkeypatch.setattr(slots, "usable_cores", lambda: 12)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3,")
    assert slots.slots(None, jobs=9) == [slots.Slot(6, "2"), slots.Slot(6, "3")]
    assert [slot.gpu for slot in slots.slots(4, jobs=9)] == ["2", "3", "2", "3"]
    assert slots.slots(None, jobs=9, device="cuda:1") == [slots.Slot(12, None)]
    assert slots.slots(None, jobs=9, device="cpu") == [slots.Slot(3, "")] * 4
    for none in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", none)
        flags = ["--datasets", "ColoredDigits", "--output_dir", tmp_path, "--command_launcher", "multi_gpu"]
        assert "No GPU is visible" in asgdro("sweep", "launch", *flags, status=2).err


def test_a_smoke_run_of_domainbeds_whole_table(asgdro, tiny_pacs, tmp_path):
    """Each method trains once in this process, on one of the sets that it has, in miniature."""
    write_mnist(tiny_pacs)
    small = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "batch_size": 2}
    flags = ["--datasets", "PACS", "ColoredMNIST", "--n_hparams", 1, "--n_trials", 1, "--steps", 2]
    flags += ["--hparams", json.dumps(small), "--data_dir", tiny_pacs, "--output_dir", tmp_path / "out"]
    file = ROOT / "sweeps" / "domainbed_table.toml"
    listed = asgdro("sweep", "launch", file, *flags, LISTING).out.splitlines()
    for command in (line for line in listed if "--test_envs 1" in line):
        asgdro(*shlex.split(command)[1:])
    rows = json.loads(asgdro("report", tmp_path / "out", "--selection", "oracle", "--format", "json").out)
    assert Counter(row["dataset"] for row in rows) == {"PACS": 7, "ColoredMNIST": 6}
