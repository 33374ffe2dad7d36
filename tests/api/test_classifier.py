import numpy as np
import pandas
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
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
