"""The GPU, cores, threads and shared memory that a process is given."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from asgdro_plugin import resources
from asgdro_plugin.data.batches import InOrder, load_batches, worker_count
from asgdro_plugin.data.grouped import Split
from asgdro_plugin.errors import UserError
from asgdro_plugin.sweeps import slots
from asgdro_plugin.training.devices import pick_device
from asgdro_plugin.training.processes import joining

SWEEP = ["sweep", "launch", "--datasets", "ColoredDigits", "--n_trials", 1, "--n_hparams", 1, "--steps", 1]
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_VISIBLE_DEVICES", *resources.SLURMS_GPUS):
        monkeypatch.delenv(name, raising=False)
    return lambda values: [monkeypatch.setenv(name, value) for name, value in values.items()]


@without_cuda
def test_multi_gpu_stops_before_any_job_if_the_gpu_cannot_be_used(asgdro, variables, tmp_path):
    variables({"CUDA_VISIBLE_DEVICES": "0"})
    printed = asgdro(*SWEEP, "--output_dir", tmp_path, "--command_launcher", "multi_gpu", status=2)
    assert ("cannot use cuda" in printed.err, list(tmp_path.glob("*/train.log"))) == (True, [])


@without_cuda
def test_a_multi_gpu_job_fails_if_its_own_gpu_cannot_be_used(asgdro, variables, tmp_path, monkeypatch):
    variables({"CUDA_VISIBLE_DEVICES": "0"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # For the launcher alone
    printed = asgdro(*SWEEP, "--output_dir", tmp_path, "--command_launcher", "multi_gpu", status=1)
    assert ("cannot use cuda" in printed.err, printed.out) == (True, "1 jobs: 1 failed\n")


@without_cuda
@pytest.mark.parametrize("torchrun", [{}, {"WORLD_SIZE": "2", "LOCAL_RANK": "1"}])
@pytest.mark.parametrize("given", ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"])
def test_a_gpu_from_slurm_is_used_or_declined_in_so_many_words(variables, given, torchrun):
    variables({given: "0", **torchrun})
    with pytest.raises(UserError, match="was given a GPU"), joining("auto"):
        pass
    assert pick_device("cpu").type == "cpu"
    variables({"CUDA_VISIBLE_DEVICES": ""})
    assert pick_device().type != "cuda"


def test_a_numbered_gpu_is_made_current_before_its_first_use(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "set_device", events.append)
    monkeypatch.setattr(torch, "zeros", lambda *_, device: events.append("used") or torch.ones(1))
    assert [pick_device("cuda:1"), "used"] == events


@pytest.mark.parametrize(
    ("given", "workers"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "4"}, 3),
        ({"LOCAL_WORLD_SIZE": "32"}, 0),
        (slots.Slot(2, "0").environment, 1),
    ],
)
def test_loader_workers_follow_the_share_of_the_cores(variables, monkeypatch, given, workers):
    monkeypatch.setattr(resources, "usable_cores", lambda: 16)
    variables(given)
    assert worker_count(SimpleNamespace(source=None), torch.device("cuda"), None) == workers


COUNTING = """
from asgdro_plugin import plugins
from asgdro_plugin.errors import UserError

@plugins.register_algorithm
class Counting(plugins.ERM):
    def build(self, task, host=None):
        import torch
        raise UserError(f"{torch.get_num_threads()} threads")
"""


@pytest.mark.parametrize(
    ("given", "threads"),
    [
        ({"OMP_NUM_THREADS": ""}, 3),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "2,1"}, 2),
        ({"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "1"}, 1),
    ],
)
def test_a_sweeps_jobs_take_the_users_threads(
    asgdro, variables, plugin, monkeypatch, tmp_path, given, threads
):
    monkeypatch.setattr(slots, "usable_cores", lambda: 3)
    variables(given)
    plugin(COUNTING)
    printed = asgdro(*SWEEP, "--algorithms", "Counting", "--output_dir", tmp_path / "out", status=1)
    assert f"{threads} threads" in printed.err


class Cramped:
    """Shared memory is a file, so a worker that may write only small files has little of it."""

    def __init__(self, wrap):
        self.wrap = wrap

    def load(self, rows):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
        return self.wrap(torch.ones(len(rows), 2**15 if rows[0] else 1))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"input_ids": x}], ids=["tensor", "dict"])
def test_a_worker_short_of_shared_memory_names_the_remedy(wrap, monkeypatch):
    pytest.importorskip("resource")
    patient = partial(torch.utils.data.DataLoader, timeout=60, multiprocessing_context="fork")
    monkeypatch.setattr("asgdro_plugin.data.batches.DataLoader", patient)  # So that a hang is a failure.
    split, order = Split(Cramped(wrap), np.arange(4), torch.arange(4), torch.arange(4)), InOrder(4, 2)
    batches = load_batches(split, order, order.numbers, seed=0, workers=1, device=torch.device("cpu"))
    assert next(batches).targets.tolist() == [0, 1]
    with pytest.raises(UserError, match=r"shared memory.*--shm-size.*num_workers"):
        next(batches)
