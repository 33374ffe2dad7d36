"""What a run on a user's own data does with no setting: its groups, selection, offsets and calibration."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, special
from sklearn.datasets import load_digits

from asgdro_plugin import evaluate, export, load_run, report, train
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.samplers import Balanced, Members
from asgdro_plugin.data.small_groups import sizes_for_adjustment, trained_as
from asgdro_plugin.errors import UserError
from asgdro_plugin.training import smoothing
from asgdro_plugin.training.calibration import fit_calibration
from asgdro_plugin.training.smoothing import SmoothedScore, Validation, best_offsets
from tests.data.custom.tables import noisy, read_saved
from tests.serving.server import serve
from tests.support import assert_same_run, read_records

LINEAR = {"backbone": "linear", "lr": 0.03}


def loans(size, seed=0):
    """4% default. A threshold on x finds 77% of each class."""
    random = np.random.default_rng(seed)
    defaults = random.random(size) < 0.04
    label, group = np.where(defaults, "bad", "good"), random.choice(["f", "m"], size)
    return pd.DataFrame({"x": random.normal(1.5 * defaults), "label": label, "group": group})


@pytest.fixture(scope="module", params=["ASGDRO", "ERM"])
def lender(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    train(loans(6000), request.param, folder, LINEAR, steps=120, quiet=True)
    return folder


def test_a_rare_class_is_found_and_its_risk_is_true(lender):
    model, later = load_run(lender), loans(20_000, seed=1)
    found = evaluate(model, later)
    assert list(found.counts) == [f"group = {g}, label = {y}" for g in "fm" for y in ("bad", "good")]
    assert (found.worst_group_acc > 0.68, found.worst_class_acc > 0.7) == (True, True)
    truth = special.expit(np.log(0.04 / 0.96) + 1.5 * later.x - 1.125)
    assert np.abs(model.calibrated(later)[:, 0] - truth).mean() < 0.01
    assert np.mean([row[0] for row in model.probabilities(later[:500])]) > 0.25


def test_the_offsets_are_part_of_the_model_everywhere(asgdro, lender, tmp_path):
    model, later = load_run(lender), loans(50, seed=1)
    inputs, record = model.preprocess(later), torch.load(lender / "selected.pt")["record"]
    expected = (model.method(inputs) + torch.tensor(record["class_offsets"])).detach()
    torch.testing.assert_close(model(inputs), expected)
    torch.testing.assert_close(model.network(inputs), expected)
    assert evaluate(model, loans(6000), split="test").group_accs == record["test_group_accs"]
    later.to_csv(tmp_path / "later.csv", index=False)
    answers = pd.read_csv(io.StringIO(asgdro("predict", lender, tmp_path / "later.csv").out))
    np.testing.assert_allclose(answers[["p_bad", "p_good"]], expected.softmax(1), atol=1e-5)
    np.testing.assert_allclose(
        answers[["calibrated_bad", "calibrated_good"]], model.calibrated(later), atol=1e-5
    )
    assert report(lender).note[0] == "offsets fitted on validation data"
    assert "optimistic" in (lender / "train.log").read_text()

    if record["args"]["algorithm"] == "ERM" and pytest.importorskip("torch", "2.9"):
        export(model, tmp_path / "m.onnx")
        logits = serve(tmp_path / "m.onnx", later.to_dict("records"))[0]
        np.testing.assert_allclose(logits, expected, atol=1e-5)
        scale, biases = json.loads((tmp_path / "m.json").read_text())["calibration"].values()
        np.testing.assert_allclose(
            special.softmax(scale * logits + biases, 1), model.calibrated(later), atol=1e-5
        )


def test_scoring_only_the_selected_model_gives_the_same_figures(tmp_path):
    for name, hparams in [("all", {}), ("lazy", {"score_selection_only": True})]:
        train(noisy(), "ERM", tmp_path / name, hparams | {"lr": 0.1}, steps=40, quiet=True)
    whole, lazy = (torch.load(tmp_path / name / "selected.pt")["record"] for name in ("all", "lazy"))
    assert whole["step"] == lazy["step"] < 39
    assert whole["test_group_accs"] == lazy["test_group_accs"]
    (tmp_path / "lazy" / "done").unlink()
    train(noisy(), "ERM", tmp_path / "lazy", {"score_selection_only": True, "lr": 0.1}, steps=40, quiet=True)
    assert list(load_run(tmp_path / "lazy").run.decision.offsets) == whole["class_offsets"]


def test_default_groups_are_those_of_naming_the_label_too(tmp_path):
    train(noisy(), "ASGDRO", tmp_path / "default", steps=4, quiet=True)
    train(noisy(), "ASGDRO", tmp_path / "stated", groupby=["label", "group"], steps=4, quiet=True)
    first, second = (read_records(tmp_path / name, ("args", "step_time")) for name in ("default", "stated"))
    assert first == second
    train(noisy(), "ASGDRO", tmp_path / "again", steps=4, quiet=True)
    assert_same_run(tmp_path / "default", tmp_path / "again")


@pytest.mark.parametrize(
    ("change", "hparams", "flags"),
    [
        ({}, {}, {"groupby": ("group",)}),
        ({}, {"groups_by_class": False}, {}),
        ({}, {"max_groups": 3}, {}),
        ({"group": noisy().label + noisy().group}, {}, {}),
        ({"label": noisy().x0 + noisy().x1}, {}, {}),
    ],
)
def test_where_groups_stay_as_they_are(tmp_path, change, hparams, flags):
    assert read_saved(noisy().assign(**change), tmp_path, hparams, **flags).schema.groups == ["group"]


@pytest.mark.parametrize("groups", [2, 50, 300, 1000])
def test_drawn_splits_keep_their_shares_however_small_the_groups(tmp_path, groups):
    frame = noisy(1000).assign(group=np.arange(1000) % groups)
    assert np.bincount(read_saved(frame, tmp_path).summary.splits) == pytest.approx([700, 150, 150], abs=45)


@pytest.mark.parametrize("mislabelled", [False, True])
def test_small_groups_do_not_select_an_untrained_model(tmp_path, mislabelled):
    frame = load_digits(as_frame=True).frame.rename(columns={"target": "label"})
    frame["group"] = np.random.default_rng(0).integers(2 if mislabelled else 200, size=len(frame))
    if mislabelled:
        frame.loc[:2, ["group", "label"]] = 2, 9
    model = train(frame, output_dir=tmp_path, steps=120, quiet=True)
    found, record = evaluate(model, frame, split="test"), torch.load(tmp_path / "selected.pt")["record"]
    assert (found.acc > 0.9, found.group_accs) == (True, pytest.approx(record["test_group_accs"]))
    assert found.small_groups.keys() == record.get("test_small_group_accs", {}).keys()
    if not mislabelled:
        assert list(found.counts) == [f"small groups of class {digit}" for digit in range(10)]
        assert report(tmp_path).interval_low[1] == pytest.approx(100 * found.worst_group_interval[0])


def test_two_rows_get_no_weight_of_their_own(tmp_path):
    frame = noisy(400).assign(split=np.resize(["train", "train", "val"], 400))
    frame.loc[:1, "group"] = "c"
    train(frame, "ASGDRO", tmp_path, LINEAR | {"adjustment": 5}, groupby="group", steps=100, quiet=True)
    assert read_records(tmp_path)[-1]["group_weights"][2] == 0


@pytest.mark.parametrize(
    ("sizes", "classes", "stand_ins", "adjusted"),
    [
        ([500, 56, 21], [0, 1, 1], [0, 1, 2], [500, 56, 21]),
        ([500, 30, 2, 90], [0, 0, 0, 1], [0, 1, 1, 3], [500, 32, 0, 90]),
        ([500, 8, 15, 90], [0, 0, 0, 1], [0, 2, 2, 3], [500, 0, 23, 90]),
        ([500, 1, 3, 0], [0, 1, 1, 1], [0, 2, 2, 3], [500, 0, 20, 0]),
        ([6, 7, 8], None, [0, 1, 2], [20, 20, 20]),
        ([200, 100, 2], None, [0, 1, 1], [200, 102, 0]),
    ],
)
def test_which_groups_train_together(sizes, classes, stand_ins, adjusted):
    task = Task((1,), ("a", "b"), tuple(map(str, sizes)), sizes, min_group_size=20, class_of_group=classes)
    assert (trained_as(task).tolist(), list(sizes_for_adjustment(task))) == (stand_ins, adjusted)


def test_the_sampler_gives_a_tiny_class_a_share_by_its_size_and_obeys_weights():
    groups, weights = np.repeat([0, 1, 2], [300, 100, 2]), np.repeat([1, 0.25, 0.75, 1], [300, 50, 50, 2])
    drawn = Balanced(Members(groups, weights), 20, 100_000, seed=0)(0)
    shares = np.histogram(drawn, [0, 300, 350, 400, 402])[0] / len(drawn)
    assert shares == pytest.approx(np.array([20, 5, 15, 2]) / 42, abs=0.005)


def validation(classes, size, seed=0, groups=3):
    random = np.random.default_rng(seed)
    labels = np.arange(size) % classes
    logits = random.normal(size=(size, classes)) + 1.5 * np.eye(classes)[labels]
    return Validation(logits, labels, random.permutation(size) % groups, random.choice([1.0, 2.5], size))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_smoothed_score_and_its_slope_are_those_of_a_plain_loop(classes):
    data, offsets = validation(classes, 60), np.linspace(-0.3, 0.3, classes)
    score = SmoothedScore(data, offsets)

    def plain(offsets):
        margins = [
            z[y] - np.delete(z, y).max() for z, y in zip(data.logits + offsets, data.labels, strict=True)
        ]
        hits = special.expit(np.array(margins) / (smoothing.SOFTNESS * score.deviation))
        of_class = np.array(
            [np.average(hits, weights=data.weights * (data.labels == y)) for y in data.labels]
        )
        accuracies = []
        for weights in (data.weights * (data.groups == group) for group in range(3)):
            prior = smoothing.PRIOR_EXAMPLES * np.average(of_class, weights=weights)
            accuracies.append((weights @ hits + prior) / (weights.sum() + smoothing.PRIOR_EXAMPLES))
        return -smoothing.TEMPERATURE * np.log(np.exp(-np.array(accuracies) / smoothing.TEMPERATURE).mean())

    value, slope = score(offsets)
    assert (value, slope) == (
        pytest.approx(plain(offsets)),
        pytest.approx(optimize.approx_fprime(offsets, plain), abs=1e-5),
    )


def test_offsets_undo_a_bias_and_stay_near_zero_on_few_rows():
    many, few = validation(3, 9000), validation(10, 30)
    biased = Validation(many.logits + np.array([2, 0, -1]), many.labels, many.labels, many.weights)
    assert np.diff(best_offsets(biased)) == pytest.approx([2, 1], abs=0.15)
    assert np.abs(best_offsets(Validation(few.logits, few.labels, few.labels, few.weights))).max() < 0.1


def test_calibration_finds_the_true_scale_and_biases():
    """Logits of 1.5 above a standard normal are log-likelihoods once they are scaled by 1.5."""
    data = validation(3, 30_000)
    scale, biases = fit_calibration(
        Validation(4 * data.logits + [0, 4, 0], data.labels, data.groups, data.weights)
    )
    assert [4 * scale, *np.diff(biases)] == pytest.approx([1.5, -1.5, 1.5], abs=0.06)


def test_named_data_keeps_its_protocol_unless_told(tmp_path):
    plain = train("ColoredDigits", "ERM", tmp_path / "plain", steps=3, quiet=True)
    assert read_records(tmp_path / "plain")[0]["selection_keys"] == ["val_worst_group_acc"]
    with pytest.raises(UserError, match="not calibrated"):
        plain.calibrated([])
    both = {"smoothed_selection": True, "class_offsets": True}
    model = train("ColoredDigits", "ERM", tmp_path / "both", both, steps=3, quiet=True)
    record = torch.load(tmp_path / "both" / "selected.pt")["record"]
    assert record["selection_keys"] == ["val_smoothed_acc"]
    assert evaluate(model, "ColoredDigits").group_accs == record["test_group_accs"]
    with pytest.raises(UserError, match="Remove smoothed_selection"):
        train("DebugDigits", "ERM", tmp_path / "domains", both)


@pytest.mark.parametrize("has_shortcut", [True, False])
def test_inferred_groups_are_used_only_if_they_show_a_shortcut(tmp_path, has_shortcut):
    random = np.random.default_rng(0)
    label = random.integers(2, size=3000)
    agrees = random.random(3000) < (0.93 if has_shortcut else 0.5)
    shortcuts = pd.DataFrame(np.where(agrees, label, 1 - label)[:, None] + random.normal(0, 0.05, (3000, 12)))
    frame = shortcuts.add_prefix("s").assign(
        core=random.normal(label, 0.35 if has_shortcut else 0.8), label=label
    )
    hparams = {"infer_groups": True}
    sizes = train(frame, "ASGDRO", tmp_path, hparams, steps=150, quiet=True).method.task.group_sizes
    assert [size > 0 for size in sizes] == [True, has_shortcut] * 2
