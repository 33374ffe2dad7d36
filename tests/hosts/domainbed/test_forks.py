"""Real checkouts of the forks, as far as they run on a CPU."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.hosts.checkouts import find_checkout
from asgdro_plugin.hosts.diagnosis import _domainbed_names
from asgdro_plugin.hosts.domainbed.rebuilding import hosts_method
from asgdro_plugin.runs.domainbed.models import load_host_model
from tests.support import OWN_METHOD, forked, read_records

pytestmark = pytest.mark.host
HERE = Path(__file__).parent
FOLDERS = {
    "SWAD": "swad",
    "SAGM": "SAGM",
    "MIRO": "miro",
    "SIL_ASGDRO": "SIL-ASGDRO",
    "OOD_BENCH": "OoD-Bench",
}


def checkout(fork):
    variable = f"{fork}_DIR"
    path = find_checkout(Path(os.environ.get(variable, f"~/{FOLDERS[fork]}"))).resolve()
    if not (path / "domainbed").is_dir():
        (pytest.fail if variable in os.environ else pytest.skip)(f"no checkout at {path}; set {variable}")
    return path


def inside(fork, *arguments, **variables):
    return forked(HERE / "inside_fork.py", *arguments, cwd=checkout(fork), **variables)


def train_all(fork, folder, flags, check=True):
    shutil.copy(checkout(fork) / "config.yaml", folder)
    return forked(HERE / "train_all_on_cpu.py", checkout(fork), "a", *flags.split(), cwd=folder, check=check)


@pytest.mark.parametrize("fork", ["SWAD", "MIRO"])  # The other two have SWAD's averaging.
def test_every_algorithm_trains_and_is_averaged(fork, tiny_pacs, tiny_clip):
    assert "asgdro:" not in inside(fork, "ours", tiny_pacs, tiny_clip, ASGDRO_PLUGINS=OWN_METHOD).stderr


def test_the_authors_class_wins_and_takes_the_same_step():
    assert (
        "Traceback" not in inside("SIL_ASGDRO", "same_step_as_the_authors", ASGDRO_PLUGINS=OWN_METHOD).stderr
    )


def test_miros_own_erm_is_unchanged():
    with_us, without = (inside("MIRO", "own_erm", ASGDRO_DISABLE=off) for off in "01")
    assert ("'loss'" in with_us.stdout, with_us.stdout) == (True, without.stdout)
    assert "asgdro:" not in with_us.stderr


@pytest.mark.parametrize("fork", ["SWAD", "SAGM", "MIRO"])
def test_the_forks_trainer_runs_asgdro_under_swad(fork, tmp_path):
    flags = "--dataset DebugDigits --algorithm ASGDRO --debug --batch_size 4 --test_batchsize 8 --rho 0.05"
    finished = train_all(fork, tmp_path, f"{flags} --ascent_fraction 0.5 --swad LossValley")
    assert "asgdro:" not in finished.stderr
    assert re.search(r"\| +SWAD +\|( +[\d.]+% +\|){4}", finished.stdout)
    last = json.loads(next(tmp_path.rglob("results.jsonl")).read_text().splitlines()[-1])
    assert (last["hparams"]["rho"], last["hparams"]["ascent_fraction"], last["skipped"]) == (0.05, 0.5, 0)
    assert last["q0"] != 0.5


@pytest.mark.parametrize(
    ("flags", "message"), [("ASGDRO --rho -1", "rho is -1"), ("asgdro", "mean 'ASGDRO'")]
)
def test_a_mistake_in_train_all_gets_one_message(tmp_path, flags, message):
    finished = train_all("SWAD", tmp_path, f"--dataset DebugDigits --algorithm {flags}", check=False)
    assert (finished.returncode, "Traceback" in finished.stderr, message in finished.stderr) == (
        2,
        False,
        True,
    )


def ood_bench(folder, flags, hparams, **options):
    flags = [
        *flags.split(),
        "--steps",
        1,
        "--hparams",
        json.dumps({"num_workers": 0, "batch_size": 2, **hparams}),
    ]
    command = ["-m", "domainbed.scripts.train", "--algorithm", "ASGDRO", *flags, "--output_dir", folder]
    return forked(*command, cwd=checkout("OOD_BENCH"), **options)


@pytest.mark.parametrize("network", [{"backbone": "test_resnet"}, {"resnet18": True}])
def test_ood_bench_without_pretrained_weights(tmp_path, network):
    hparams = {**network, "pretrained": False, "image_size": 32, "lr": 0}
    ood_bench(tmp_path, "--dataset Debug224 --val_envs 1", hparams)
    assert read_records(tmp_path)[0]["q0"] == 1
    saved = load_host_model(tmp_path / "model.pkl")
    # Its batch norm is frozen by default, so random weights leave these as they began.
    assert (saved.weights["featurizer.network.bn1.running_var"] == 1).all()
    method = hosts_method(saved, Task((3, 224, 224), ("0", "1"), ("2",), None, True), tmp_path, None)
    assert torch.equal(method.network[1].weight, saved.weights["classifier.weight"])


def test_ood_bench_with_an_environment_held_out_twice(tmp_path):
    finished = ood_bench(tmp_path, "--dataset DebugDigits --val_envs 0", {}, check=False)
    assert (finished.returncode, "--val_envs is [0]" in finished.stdout + finished.stderr) == (2, True)


def test_doctor_names_the_classes_that_stay_the_forks():
    finding = _domainbed_names(checkout("SIL_ASGDRO"))
    assert (finding.status, finding.detail.rpartition(": ")[2]) == ("ok", "ERM, GroupDRO, ASGDRO")
