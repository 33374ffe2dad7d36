import copy
import json
import random
import signal

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import asgdro_plugin
from asgdro_plugin import evaluate, load_run, report, train
from asgdro_plugin.training.fit import _Loop
from tests.api.support import QUICK, people
from tests.support import assert_same_run, contents, read_records


def tensors(*shape, size=48):
    labels = torch.arange(size) % 2
    noise = torch.randn(size, *shape, generator=torch.Generator().manual_seed(size))
    return TensorDataset(noise + 3 * labels.view(-1, *[1] * len(shape)), labels, torch.arange(size) // 2 % 2)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))


def scores(folder):
    return read_records(folder, ("step_time", "args"))


def test_a_name_gives_the_commands_run(asgdro, tmp_path):
    flags = ["--dataset", "DebugDigits", "--steps", 3, "--test_envs", 1, "--hparams", '{"rho": 0.5}']
    asgdro("train", *flags, "--output_dir", tmp_path / "command")
    state = torch.get_rng_state()
    model = train(
        "debugdigits", "ASGDRO", tmp_path / "python", {"rho": np.float32(0.5)}, steps=3, test_envs=1
    )
    assert_same_run(tmp_path / "command", tmp_path / "python")
    assert (model.training, len(model.class_names), torch.equal(state, torch.get_rng_state())) == (
        False,
        10,
        True,
    )


def test_a_dataframe_is_the_same_data_as_its_file(asgdro, tmp_path):
    frame = people().set_axis(range(500, 260, -1))
    frame.to_csv(tmp_path / "people.csv", index=False)
    train(tmp_path / "people.csv", "ERM", tmp_path / "file", feature_columns="*", **QUICK)
    train(frame, "ERM", tmp_path / "runs" / "a", **QUICK)
    assert scores(tmp_path / "file") == scores(tmp_path / "runs" / "a")
    train(frame, output_dir=tmp_path / "runs" / "b", **QUICK)
    rows = json.loads(asgdro("report", tmp_path / "runs", "--against", "ERM", "--format", "json").out)
    table = report(tmp_path / "runs", against="ERM")
    assert table[["variant", "mean", "difference"]].to_dict("records") == [
        {key: row[key] for key in ("variant", "mean", "difference")} for row in rows
    ]
    assert (set(table.dataset), len(table)) == ({"<DataFrame>"}, 6)
    measure = ["hessian", tmp_path / "runs" / "a", "--k", 1, "--groups"]
    assert "keeps no copy" in asgdro(*measure, status=2).err
    assert "minority" in asgdro(*measure, "--dataset", tmp_path / "people.csv").out
    with pytest.raises(ValueError, match="labels or splits have changed"):
        train(people(seed=1), "ERM", tmp_path / "runs" / "a", **QUICK)


def test_typed_numbers_are_never_ambiguous(tmp_path):
    frame = people().assign(signal=[1.125, 2, 3.375] * 80)
    frame.to_parquet(tmp_path / "a.parquet")
    for name, data in {"frame": frame, "file": tmp_path / "a.parquet"}.items():
        model = train(data, "ERM", tmp_path / name, feature_columns="signal", **QUICK)
        assert model.method.task.encoding["means"] == pytest.approx([2.17], abs=0.2)


class Jittered(torch.utils.data.Dataset):
    """It draws from all three generators."""

    plain = tensors(4)

    def __len__(self):
        return len(self.plain)

    def __getitem__(self, i):
        x, *rest = self.plain[i]
        return x + torch.rand(()) + random.random() + np.random.rand(), *rest


def test_an_interrupted_run_of_a_random_dataset_and_an_own_module_resumes(tmp_path, monkeypatch, capsys):
    module, flags = network(), {"steps": 12, "checkpoint_freq": 5}
    before = copy.deepcopy(module.state_dict())
    data = {"train": Jittered(), "test": tensors(4, size=8)}
    whole = train(data, "ASGDRO", tmp_path / "whole", model=module, **flags)
    record = _Loop._record
    with monkeypatch.context() as patched:
        patched.setattr(_Loop, "_record", lambda self: record(self) or signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(data, "ASGDRO", tmp_path / "broken", model=module, **flags)
    torch.testing.assert_close(module.state_dict(), before)
    module[0].reset_parameters()
    train(data, "ASGDRO", tmp_path / "broken", model=module, **flags)
    printed = capsys.readouterr().err
    assert ("resuming at step" in printed, "began from other weights" in printed) == (True, True)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")

    again, x = load_run(tmp_path / "broken", model=network()), Jittered.plain.tensors[0]
    assert type(again.network) is nn.Sequential
    torch.testing.assert_close(again.network(x), whole(whole.preprocess(x)))
    for other, message in [(None, "model=YourModule"), (nn.Linear(4, 2), "Build it alike")]:
        with pytest.raises(ValueError, match=message):
            load_run(tmp_path / "whole", model=other)
    with pytest.raises(ValueError, match="holds a different run"):
        train(data, "ASGDRO", tmp_path / "whole", model=nn.Linear(4, 2), **flags)


@pytest.mark.parametrize("algorithm", ["CORAL", "DFR", "Mixup", "PDE", "infer_groups"])
def test_an_own_module_under_other_algorithms(tmp_path, algorithm):
    name, hparams = ("ASGDRO", {algorithm: True, "xrm_steps": 5}) if algorithm.islower() else (algorithm, {})
    model = train(tensors(4, size=200), name, tmp_path, hparams | {"lr": 0.03}, model=network(), steps=40)
    assert evaluate(model, tensors(4)).acc > 0.9


def test_an_own_module_on_a_named_data_set_and_on_texts(tmp_path, wilds_data):
    import transformers

    module = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten())
    train("ColoredDigits", "ERM", tmp_path / "digits", {"image_size": 4}, model=module, steps=2)
    hparams = read_records(tmp_path / "digits")[0]["hparams"]
    assert (hparams["backbone"][:22], hparams["resnet_dropout"]) == ("own module Sequential ", 0)
    folder = wilds_data / "text_model"
    texts = [(f"the book is {word}", word, i % 2) for i in range(8) for word in ("good", "awful")]
    module = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=2)
    with pytest.raises(ValueError, match="tokenizer_name"):
        train(texts, output_dir=tmp_path / "texts", model=module)
    model = train(texts, "ASGDRO", tmp_path / "texts", {"tokenizer_name": folder}, model=module, steps=2)
    assert model(model.preprocess(pandas.DataFrame({"text": ["a game"]}))).shape == (1, 2)


def test_datasets_of_pictures_and_of_image_tensors_with_given_splits(tmp_path):
    pictures = [
        (Image.new("RGB", (9 + i, 9), (200 * (i % 2), i, 0)), "ab"[i % 2], i // 12) for i in range(24)
    ]
    small = {"backbone": "small_cnn", "image_size": 8, "lr": 0.01, "batch_size": 8}
    model = train(pictures, "ERM", tmp_path / "pictures", small, steps=30)
    pictures[1][0].save(tmp_path / "b.png")
    assert next(model.probabilities([tmp_path / "b.png"])).argmax() == 1
    splits = {
        "train": tensors(1, 5, 5),
        "validation": tensors(1, 5, 5, size=8),
        "test": tensors(1, 5, 5, size=12),
    }
    model = train(splits, "ERM", tmp_path / "tensors", steps=30)
    record = torch.load(tmp_path / "tensors" / "selected.pt")["record"]
    found = evaluate(model, splits["test"])
    assert (found.group_accs, found.counts) == (
        record["test_group_accs"],
        {f"small groups of class {y}": 6 for y in "01"},
    )


def with_example(example):
    return [*tensors(4), example]


@pytest.mark.parametrize(
    ("dataset", "more", "message"),
    [
        (TensorDataset(*tensors(4).tensors[:2]), {}, "Example 0 of the Dataset is 2 items"),
        (
            with_example((torch.zeros(5), 0, 0)),
            {},
            r"Example 48 .* shape \(5,\), but the first has .* \(4,\)",
        ),
        (with_example((torch.zeros(4), torch.ones(2), 0)), {}, r"shape \(2,\) as its label"),
        (with_example((torch.zeros(4), 0, 0.5)), {}, "0.5 as its group"),
        (with_example((torch.zeros(4), 0, None)), {}, "Example 48 of the Dataset has no group"),
        (with_example((torch.full((4,), torch.nan), 0, 0)), {}, "not finite"),
        (with_example(({"a": 1}, 0, 0)), {}, "a dict as its input"),
        (tensors(8, 8, 3), {}, "channels, height, width"),
        (DataLoader(tensors(4)), {}, "DataLoader cannot be read"),
        ({"holdout": tensors(4)}, {}, "no split"),
        ([], {}, "0 examples"),
        (tensors(5), {"model": network()}, r"cannot take a batch .* \(2, 5\)"),
        (tensors(4), {"model": nn.Linear(4, 3)}, r"returned shape \(2, 3\)"),
        (tensors(4), {"model": nn.Linear}, "Pass an instance"),
        (tensors(4), {"model": network().append(nn.Tanh()), "algorithm": "DFR"}, "last nn.Linear"),
        (tensors(4), {"model": network(), "algorithm": "DPLCLIP"}, "network of its own"),
        (tensors(4), {"model": network(), "hparams": {"trainable_blocks": 0}}, "you passed your own"),
        (people(), {}, "Name the groups' columns with groupby.*hparams=.*True"),
        (people().assign(job=[np.ones(2)] * 240), QUICK, "list or object"),
        (people(), {"stpes": 3}, "Did you mean 'steps'"),
        (people(), {"steps": "many"}, "steps is 'many'"),
        ("ColoredDigits", {"hparams": {"rh0": 1}}, "Did you mean 'rho'"),
        ("ColoredDigits", {"output_dir": None}, "no folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_raised_before_any_training(tmp_path, dataset, more, message):
    with pytest.raises(ValueError, match=message):
        train(dataset, **{"output_dir": tmp_path / "run", **more})
    assert not (tmp_path / "run").exists()


def test_quiet_and_a_finished_run(tmp_path, capsys):
    train(tensors(4, size=400), output_dir=tmp_path, steps=2, quiet=True)
    before = contents(tmp_path)
    assert capsys.readouterr().err == ""
    assert isinstance(train(tensors(4, size=400), output_dir=tmp_path, steps=2), asgdro_plugin.TrainedModel)
    assert ("finished already" in capsys.readouterr().err, contents(tmp_path)) == (True, before)


class Scaled(nn.Linear):
    scale = 1

    def forward(self, x):
        return super().forward(self.scale * x)


def test_a_module_whose_code_has_changed_is_not_given_the_old_weights(tmp_path):
    module = Scaled(4, 2)
    train(tensors(4), "ERM", tmp_path, {"weight_average": True}, model=module, steps=2)
    module.scale = -1
    with pytest.raises(ValueError, match="code or settings have changed"):
        train(tensors(4), "ERM", tmp_path, {"weight_average": True}, model=module, steps=2)


@pytest.mark.parametrize(
    ("prepare", "moves"),
    [
        (lambda module: module.eval(), True),
        (lambda module: module[1].eval(), False),
        (lambda module: module.eval()[1].requires_grad_(False), False),
    ],
)
def test_batch_norm_that_the_user_froze_stays_so(tmp_path, prepare, moves):
    prepare(module := network())
    model = train(tensors(4), "ASGDRO", tmp_path, model=module, steps=3, checkpoint_freq=1)
    assert bool(model.network[1].running_mean.any()) == moves


def test_declared_categories_and_dates_are_read_alike_from_a_saved_copy(tmp_path):
    frame = people().assign(
        zip=pandas.Categorical([10001, 94110] * 120),
        day=pandas.to_datetime(["2024-01-01", "2024-02-01", None] * 80),
    )
    model = train(frame, "ERM", tmp_path / "run", **QUICK)
    assert (model.schema.encoding["categories"]["zip"], model.schema.inputs["day"]) == (
        ["10001", "94110"],
        "date",
    )
    frame.to_csv(tmp_path / "a.csv")
    assert evaluate(model, frame) == evaluate(model, tmp_path / "a.csv")
