import numpy as np
import pandas
import pytest
import sklearn
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

from asgdro_plugin import RobustClassifier, worst_group_accuracy, worst_group_scorer

SMALL = {"hidden_layers": 1, "hidden_width": 8, "lr": 0.03, "epochs": 8, "random_state": 0}


def shortcut(size, agreement):
    random = np.random.default_rng(size)
    y = random.integers(2, size=size)
    site = np.where(random.random(size) < agreement, y, 1 - y)
    return np.stack([y + random.normal(0, 0.4, size), site], 1), y, 2 * y + site


@pytest.mark.filterwarnings("ignore:fit got no groups")
def test_it_passes_scikit_learns_checks():
    assert len(check_estimator(RobustClassifier(**SMALL))) > 50


def test_it_helps_the_worst_group_and_leaves_no_file(tmp_path, monkeypatch, cache_dir):
    monkeypatch.chdir(tmp_path)
    (x, y, groups), (new_x, new_y, new_groups) = shortcut(2000, 0.95), shortcut(1000, 0.5)
    erm, robust = (
        worst_group_accuracy(
            new_y, RobustClassifier(name, **SMALL).fit(x, y, groups).predict(new_x), groups=new_groups
        )
        for name in ("ERM", "ASGDRO")
    )
    assert robust > max(0.75, erm + 0.2)
    assert [*tmp_path.iterdir(), *cache_dir.iterdir()] == []


def test_groups_reach_the_fit_and_the_scorer_through_a_search():
    x, y, groups = shortcut(300, 0.8)
    pipeline, folds = make_pipeline(MinMaxScaler(), RobustClassifier(**SMALL)), KFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(
            pipeline, {"robustclassifier__rho": [0.2, 0]}, scoring=worst_group_scorer, cv=folds
        )
        search.fit(x, y, groups=groups)
    train, test = next(folds.split(x))
    scaler = MinMaxScaler().fit(x[train])
    plain = RobustClassifier(**SMALL).fit(scaler.transform(x[train]), y[train], groups[train])
    hits = plain.predict(scaler.transform(x[test])) == y[test]
    assert search.cv_results_["split0_test_score"][0] == min(hits[groups[test] == g].mean() for g in range(4))
    assert search.best_estimator_[-1].groups_ == [0, 1, 2, 3]


def test_without_routing_the_loss_of_the_groups_is_told():
    x, y, _ = shortcut(100, 0.8)
    with pytest.warns(UserWarning, match="enable_metadata_routing"):
        model = RobustClassifier(**SMALL).fit(x, y)
    with pytest.raises(ValueError, match="needs groups"):
        worst_group_scorer(model, x, y)


def test_groups_may_be_names_or_several_columns():
    x, y, groups = shortcut(100, 0.8)
    columns = pandas.DataFrame({"y": y, "site": np.array(["a", "b"])[groups % 2]}, index=range(100, 0, -1))
    forms = [
        groups,
        [f"g{g}" for g in groups],
        columns,
        columns.to_numpy(),
        pandas.Series(groups, dtype="category"),
    ]
    first, *others = (RobustClassifier(**SMALL).fit(x, y, form).predict_proba(x) for form in forms)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize(
    ("parameters", "groups", "message"),
    [
        ({}, [0] * 99, "groups has 99 rows, but y has 100"),
        ({}, [0] * 99 + [None], "Row 99 has no group"),
        ({"rho": -1}, [0] * 100, "rho is -1"),
        ({"algorithm": "ASGDR0"}, [0] * 100, "Did you mean 'ASGDRO'"),
    ],
)
def test_mistakes(parameters, groups, message):
    with pytest.raises(ValueError, match=message):
        RobustClassifier(**parameters).fit(*shortcut(100, 0.8)[:2], groups)


def test_a_dataframe_is_encoded_as_train_encodes_it():
    frame = pandas.DataFrame({"member": ["TRUE", "FALSE", None] * 40, "age": [30, None, 50, 41] * 30})
    y = (frame.member == "TRUE").to_numpy()
    model = RobustClassifier(**SMALL | {"epochs": 40}).fit(frame, y, groups=y)
    assert model.schema_.inputs == {"member": "category", "age": "number"}
    assert (model.n_features_in_, list(model.feature_names_in_)) == (2, ["member", "age"])
    later = pandas.DataFrame({"age": [35.0, np.nan], "member": [True, False]})
    assert model.predict(later).tolist() == [True, False]


def test_a_rare_class_is_found_and_its_risk_is_true():
    random = np.random.default_rng(0)
    y = random.random(26_000) < 0.04
    x, sites = random.normal(1.5 * y)[:, None], random.integers(2, size=6000)
    model = RobustClassifier(hidden_layers=0, lr=0.03, epochs=3, random_state=0).fit(
        x[:6000], y[:6000], sites
    )
    assert model.groups_ == [(0, False), (0, True), (1, False), (1, True)]
    assert worst_group_accuracy(y[6000:], model.predict(x[6000:]), groups=y[6000:]) > 0.65
    assert model.calibrated(x[6000:])[:, 1].mean() == pytest.approx(0.04, abs=0.01)


def test_tiny_data_holds_nothing_out():
    x, y, groups = shortcut(100, 0.8)
    model = RobustClassifier(**SMALL).fit(x, y, groups)
    assert np.array_equal(
        model.predict_proba(x), model.set_params(validation_fraction=0).fit(x, y, groups).predict_proba(x)
    )
    with pytest.raises(ValueError, match="held out no rows"):
        model.calibrated(x)


def test_labels_of_unlike_types_are_an_error():
    with pytest.raises(ValueError, match="Mix of label input types"):
        worst_group_accuracy([0, 1], ["0", "1"], groups=[0, 0])


def test_sparse_inputs_and_pandas_outputs_give_the_dense_answers():
    jobs = pandas.DataFrame({"job": np.resize(list("abcdefghijkl"), 120)})
    y, groups, encoded = jobs.job < "g", np.arange(120) % 5, OneHotEncoder().fit_transform(jobs)
    assert sparse.issparse(encoded)
    expected = RobustClassifier(**SMALL).fit(encoded.toarray(), y, groups).predict_proba(encoded.toarray())
    np.testing.assert_allclose(
        RobustClassifier(**SMALL).fit(encoded, y, groups).predict_proba(encoded), expected, atol=1e-5
    )
    with sklearn.config_context(transform_output="pandas"):
        pipeline = make_pipeline(OneHotEncoder(sparse_output=False), RobustClassifier(**SMALL))
        pipeline.fit(jobs, y, robustclassifier__groups=groups)
        np.testing.assert_allclose(pipeline.predict_proba(jobs), expected, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["ASGDRO", "ERM"])
def test_weights_decide_between_rows_that_disagree(algorithm):
    x = np.random.default_rng(0).normal(size=(600, 1))
    is_flipped = np.arange(600) % 2 == 0
    y = (x[:, 0] > 0) ^ is_flipped
    for heavy in (is_flipped, ~is_flipped):
        model = RobustClassifier(algorithm, **SMALL).fit(x, y, y, sample_weight=np.where(heavy, 0.9, 0.05))
        assert model.score(x[heavy], y[heavy]) > 0.9


def test_one_random_state_gives_one_model_under_threads():
    x, y, groups = shortcut(300, 0.8)

    def answers():
        return (
            RobustClassifier(**SMALL | {"epochs": 2, "hidden_width": 512})
            .fit(x, y, groups)
            .predict_proba(x)
            .tobytes()
        )

    assert len(set(Parallel(8, prefer="threads")(delayed(answers)() for _ in range(16)))) == 1
