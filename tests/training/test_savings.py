"""What makes a run cheaper, against the plain way."""

import json

import numpy as np
import pytest
import torch
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from asgdro_plugin.data.batches import seeded
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.readers.image_files import Decoder
from asgdro_plugin.runs.folder_store import FolderStore
from asgdro_plugin.runs.stored import read_run
from tests.support import assert_same_run, read_records, write_image

SMALL = {"backbone": "small_cnn", "image_size": 8, "batch_size": 4}


@pytest.fixture
def train(asgdro, tmp_path):
    def call(folder, *flags, dataset="ColoredDigits", steps=8, status=0, **hparams):
        flags += ("--steps", steps, "--checkpoint_freq", 2, "--hparams", json.dumps(hparams))
        asgdro("train", "--dataset", dataset, *flags, "--output_dir", tmp_path / folder, status=status)
        return tmp_path / folder

    return call


@pytest.mark.parametrize("perturbation", ["shared", "momentum"])
def test_a_late_start_is_groupdro_until_then_and_is_not_scored_before(train, monkeypatch, perturbation):
    late, weights, save = (
        {"sharpness_start": 0.5, "perturbation": perturbation, "rho": 2},
        {},
        FolderStore.save,
    )

    def save_and_note(store, state):
        save(store, state)
        weights[store.config.flags.algorithm, state.step] = state.method.network[1].weight.clone()
        if store.folder.path.name == "stopped" and state.step in (2, 4):
            raise KeyboardInterrupt

    monkeypatch.setattr(FolderStore, "save", save_and_note)
    train("plain", "--algorithm", "GroupDRO")
    whole = train("whole", **late)
    assert [torch.equal(weights["GroupDRO", step], weights["ASGDRO", step]) for step in (2, 4)] == [
        True,
        False,
    ]
    assert [record["step"] for record in read_records(whole)] == [4, 6, 7]
    for status in (130, 130, 0):
        stopped = train("stopped", status=status, **late)
    assert_same_run(stopped, whole)


def test_a_late_start_is_neither_scored_nor_averaged_until_it_has_acted(train):
    run = train("late", steps=40, sharpness_start=0.5, weight_average=True)
    assert read_records(run)[0]["step"] == 22
    assert torch.load(run / "last.pt")["model"]["weight_average.averaged.n_averaged"] == 20


def test_a_model_from_before_a_late_start_is_read_with_a_warning(train, monkeypatch, capsys):
    def save_and_die(store, state, save=FolderStore.save):
        save(store, state)
        raise KeyboardInterrupt

    monkeypatch.setattr(FolderStore, "save", save_and_die)
    read_run(train("early", status=130, sharpness_start=0.5), "last")
    assert "from before ASGDRO's last phase" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [0, 0.01])
@pytest.mark.parametrize("dataset", ["ColoredDigits", "PACS"])
def test_scoring_only_what_selection_reads_gives_the_same_report(asgdro, train, tiny_pacs, dataset, rate):
    """At rate 0 the first record is selected, so the run must go back to it."""
    options = {"dataset": dataset, "lr": rate, **SMALL}
    full = train("full", "--data_dir", tiny_pacs, **options)
    lazy = train("lazy", "--data_dir", tiny_pacs, score_selection_only=True, **options)
    rule = ["--selection", "validation" if dataset == "ColoredDigits" else "training_domain"]
    assert asgdro("report", full, *rule).out == asgdro("report", lazy).out
    for file, key in [("selected.pt", "model"), ("last.pt", "model"), ("predictions.pt", "predictions")]:
        torch.testing.assert_close(*(torch.load(run / file)[key] for run in (full, lazy)), atol=0, rtol=0)
    scored = [
        record["step"] for record in read_records(lazy) if record.keys() == read_records(full)[0].keys()
    ]
    assert scored == [torch.load(full / "selected.pt")["step"]]


def test_scoring_in_half_precision_leaves_training_as_it_was(train):
    def note(layer, inputs, outputs):
        if isinstance(layer, torch.nn.Linear):
            types.add((torch.is_grad_enabled(), outputs.dtype))

    types, plain = set(), train("plain", steps=20)
    with torch.nn.modules.module.register_module_forward_hook(note):
        half = train("half", steps=20, scoring_precision="bf16")
    assert (False, torch.bfloat16) in types
    assert (True, torch.bfloat16) not in types
    torch.testing.assert_close(
        *(torch.load(run / "last.pt")["model"] for run in (plain, half)), atol=0, rtol=0
    )
    assert read_records(half)[-1]["val_acc"] == pytest.approx(read_records(plain)[-1]["val_acc"], abs=0.02)


def test_evaluations_share_their_workers(train, tiny_pacs, monkeypatch):
    started, start = [], _MultiProcessingDataLoaderIter.__init__
    monkeypatch.setattr(_MultiProcessingDataLoaderIter, "__init__", lambda *a: started.append(start(*a)))
    runs = [train(str(n), "--data_dir", tiny_pacs, dataset="PACS", num_workers=n, **SMALL) for n in (0, 1)]
    assert len(started) == 2
    assert read_records(runs[0], ("step_time", "args", "hparams")) == read_records(
        runs[1], ("step_time", "args", "hparams")
    )


@pytest.mark.parametrize("preprocessing", ["domainbed", "own", "centre_crop", "celebA", "rxrx1"])
def test_kept_pictures_are_those_that_decoding_gives_and_stay_within_their_bound(
    tmp_path, monkeypatch, preprocessing
):
    paths, decoded, decode = [str(tmp_path / f"{i}.png") for i in range(4)], [], Decoder.__call__
    for i, path in enumerate(paths):
        write_image(tmp_path / path, 50 * i)
    monkeypatch.setattr(Decoder, "__call__", lambda self, path: decoded.append(path) or decode(self, path))

    def twice(megabytes, kind):
        source = getattr(
            Images(image_size=10, image_cache_megabytes=megabytes).sources(paths, preprocessing), kind
        )
        decoded.clear()
        with seeded(0):
            return torch.cat([source.load(np.arange(4)) for _ in range(2)]), len(decoded)

    for kind in ("plain", "augmented"):
        (plain, every_time), (kept, once) = twice(0, kind), twice(1, kind)
        assert (torch.equal(plain, kept), every_time, once) == (True, 8, 4)
    assert twice(3 * 300e-6, "plain")[1] == 5
