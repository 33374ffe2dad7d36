"""``fit`` with no folder."""

import json
from dataclasses import replace

import pytest
import torch

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.fit import fit
from asgdro_plugin.training.processes import Processes
from asgdro_plugin.training.selection import selected_record
from asgdro_plugin.training.state import FitState
from asgdro_plugin.training.store import Store
from tests.support import read_records


def fitted(hparams, edit=lambda data: data):
    job = Job(dataset="ColoredDigits", output_dir="", steps=9, checkpoint_freq=4, hparams=json.dumps(hparams))
    checked, seed, store = plan(job), seed_hash(0, 0), Store()
    data = edit(checked.load())
    torch.manual_seed(seed)
    method = checked.build(data)
    state = FitState(
        checked.algorithm, method, data, checked.schedule(data), seed, Processes(torch.device("cpu"))
    )
    fit(state, store)
    return state, store


@pytest.mark.parametrize("hparams", [{}, {"score_selection_only": True, "lr": 0}])
def test_it_gives_what_a_run_in_a_folder_gives(asgdro, tmp_path, hparams):
    flags = ["--steps", 9, "--checkpoint_freq", 4, "--hparams", json.dumps(hparams), "--device", "cpu"]
    asgdro("train", "--dataset", "ColoredDigits", *flags, "--output_dir", tmp_path)
    state, store = fitted(hparams)
    for in_memory, stored in zip(state.records, read_records(tmp_path), strict=True):
        del in_memory["step_time"]
        assert in_memory.items() <= stored.items()
    saved = torch.load(tmp_path / "selected.pt")
    for part in ("model", "predictions"):
        torch.testing.assert_close(store.selected()[part], saved[part], atol=0, rtol=0)


def test_an_error_selects_by_its_lowest_value():
    def with_error(data):
        def score(split, predictions):
            return {"mse": (predictions - split.targets).square().float().mean().item()}

        return replace(data, score=score, selection_metric="mse")

    state, store = fitted({"lr": 0.01}, with_error)
    errors = [record["val_mse"] for record in state.records]
    assert selected_record(state.records)["val_mse"] == min(errors) < max(errors)
    assert store.selected()["step"] == selected_record(state.records)["step"]
