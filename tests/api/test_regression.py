"""A label that is a number, in every command."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import asgdro_plugin
from asgdro_plugin import RobustRegressor, evaluate, export, load_run, report, train, worst_group_rmse
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.errors import UserError
from tests.serving.server import serve
from tests.support import assert_same_run, read_records, write_pictures

SMALL = {"hidden_layers": 1, "hidden_width": 8, "lr": 0.03}


def prices(size=300, seed=0):
    """The slope is 30 in towns, and 10 in the few villages."""
    random = np.random.default_rng(seed)
    area, is_village = random.normal(size=size), random.random(size) < 0.15
    price = 5000 + np.where(is_village, 10, 30) * area + random.normal(0, 1, size)
    return pd.DataFrame(
        {"area": area, "label": price.round(2), "group": np.where(is_village, "village", "town")}
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices")
    prices().to_csv(folder / "old.csv", index=False)
    prices(80, seed=1).to_csv(folder / "new.csv", index=False)
    train(
        folder / "old.csv", "ASGDRO", folder / "run", SMALL, feature_columns="*", steps=80, checkpoint_freq=8
    )
    return folder / "run"


def test_scores_are_those_of_the_predictions_in_the_labels_unit(asgdro, run):
    new = run.parent / "new.csv"
    answers = pd.read_csv(io.StringIO(asgdro("predict", run, new).out))
    assert list(answers) == ["row", "prediction", "line", "label", "group"]
    errors = answers.prediction - answers.label
    by_group = (errors**2).groupby(answers.group).mean() ** 0.5
    found = json.loads(asgdro("evaluate", run, new, "--format", "json").out)
    assert found["group_rmses"] == pytest.approx(by_group.to_dict(), rel=1e-4)
    assert (found["worst_group_rmse"], found["worst_group"]) == (
        pytest.approx(by_group.max(), rel=1e-4),
        by_group.idxmax(),
    )
    assert (found["rmse"], found["mae"]) == pytest.approx(
        ((errors**2).mean() ** 0.5, errors.abs().mean()), 1e-4
    )
    assert found["rmse"] < answers.label.std() / 2
    assert f"{by_group.max():.4g}" in asgdro("evaluate", run, new).out
    assert evaluate(run, new).to_frame().rmse.to_dict() == found["group_rmses"]


def test_the_lowest_error_of_the_worst_group_selects_and_is_reported(asgdro, run):
    best = min(read_records(run), key=lambda record: record["val_worst_group_rmse"])
    assert load_run(run).run.step == best["step"]
    assert evaluate(run, run.parent / "old.csv", split="test").group_rmses == pytest.approx(
        best["test_group_rmses"]
    )
    first = report(run).iloc[0]
    assert (first.metric, first["mean"]) == ("worst_group_rmse", pytest.approx(best["test_worst_group_rmse"]))
    for form in ("table", "markdown", "latex", "html"):
        assert f"{best['test_worst_group_rmse']:.3f}" in asgdro("report", run, "--format", form).out


def test_the_export_gives_the_number(run, tmp_path):
    pytest.importorskip("torch", "2.9")
    export(run, tmp_path / "m.onnx")
    (values,) = serve(tmp_path / "m.onnx", prices(9, seed=2).to_dict("records"))
    np.testing.assert_allclose(values[:, 0], load_run(run).predict(prices(9, seed=2)), atol=1e-4)


def test_the_labels_unit_changes_nothing_but_the_scores_unit(tmp_path):
    frames = [prices(), prices().assign(label=(prices().label - 5000) / 1024)]
    whole, small = (train(f, "ASGDRO", tmp_path / str(i), SMALL, steps=20) for i, f in enumerate(frames))
    np.testing.assert_allclose(whole.predict(prices(9)) - 5000, small.predict(prices(9)) * 1024, atol=1e-2)


def test_the_worst_groups_error_is_below_erms(tmp_path):
    new, hparams = prices(2000, seed=1), {"backbone": "linear", "lr": 0.03}
    erm, robust = (
        evaluate(train(prices(1000), name, tmp_path / name, hparams, steps=100), new).worst_group_rmse
        for name in ("ERM", "ASGDRO")
    )
    assert robust < 0.9 * erm


def test_a_sweep_picks_the_draw_with_the_lowest_error(asgdro, run, tmp_path):
    flags = ["--feature_columns", "area", "--algorithms", "ERM", "--n_hparams", 3, "--n_trials", 1]
    flags += ["--steps", 8, "--workers", 1, "--output_dir", tmp_path]
    asgdro("sweep", "launch", "--datasets", run.parent / "old.csv", "--target", "number", *flags)
    records = [record for job in tmp_path.glob("*/results.jsonl") for record in read_records(job.parent)]
    best = min(records, key=lambda record: record["val_worst_group_rmse"])
    assert report(tmp_path).iloc[0]["mean"] == pytest.approx(best["test_worst_group_rmse"])


NEED_CLASSES = {"LISA", "DFR"}


@pytest.mark.parametrize(
    "name", [name for name in ALGORITHMS.built_in() if "CLIP" not in name and name != "MIRO"]
)
def test_each_method_trains_or_says_that_it_needs_classes(tmp_path, name):
    if name in NEED_CLASSES:
        with pytest.raises(UserError, match=f"{name} .*class"):
            train(prices(), name, tmp_path, steps=4)
    else:
        assert np.isfinite(evaluate(train(prices(), name, tmp_path, steps=4), prices(40, seed=1)).rmse)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, {"groupby": ["label", "group"]}, "can make no groups"),
        ({}, {"hparams": {"infer_groups": True}}, "splits each class"),
        ({"label": 2.5}, {}, "no two labels differ"),
        ({"label": ["dear", *prices().label[1:]]}, {}, "Row 1 of .* 'dear' as its label"),
        ({"label": [None, *prices().label[1:]]}, {}, "Row 1 of .* has no label"),
    ],
)
def test_mistakes(tmp_path, change, flags, message):
    with pytest.raises(UserError, match=message):
        train(prices().assign(**change), "ASGDRO", tmp_path, steps=4, **flags)


def test_pictures_and_a_dataset_and_a_resume(tmp_path):
    table = write_pictures(tmp_path, lambda i, row: row | {"label": str([20.5, 70.25][i % 2])})
    small = {"backbone": "small_cnn", "image_size": 4, "lr": 0.02, "data_augmentation": False}
    assert evaluate(train(table, "ASGDRO", tmp_path / "a", small, steps=40), table, split="test").rmse < 10
    with pytest.raises(UserError, match="has no probabilities"):
        load_run(tmp_path / "a").probabilities([tmp_path / "img" / "0.png"])

    inputs = torch.randn(60, 2, generator=torch.Generator().manual_seed(0))
    dataset = torch.utils.data.TensorDataset(inputs, inputs[:, :1] * 3, torch.arange(60) % 2)
    for folder in ("b", "c", "c"):
        train(dataset, "ASGDRO", tmp_path / folder, steps=4)
    assert_same_run(tmp_path / "b", tmp_path / "c")


@pytest.mark.filterwarnings("ignore:fit got no groups")
def test_the_regressor_passes_scikit_learns_checks():
    assert len(check_estimator(RobustRegressor(**SMALL, epochs=20, random_state=0))) > 45


def test_the_regressor_helps_the_worst_group_and_has_a_scorer():
    old, new = prices(1000), prices(2000, seed=1)
    erm, robust = (
        RobustRegressor(name, hidden_layers=0, lr=0.03, random_state=0) for name in ("ERM", "ASGDRO")
    )
    worst = [
        worst_group_rmse(
            new.label, model.fit(old[["area"]], old.label, old.group).predict(new[["area"]]), groups=new.group
        )
        for model in (erm, robust)
    ]
    assert worst[1] < 0.8 * worst[0]
    assert worst_group_rmse([0, 0, 0], [3, 1, 1], groups=["a", "b", "b"]) == 3
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"params": {"groups": old.group}, "scoring": asgdro_plugin.worst_group_rmse_scorer, "cv": 2}
        scores = cross_val_score(robust, old[["area"]], old.label, **options)
    assert -scores.mean() == pytest.approx(worst[1], rel=0.3)
