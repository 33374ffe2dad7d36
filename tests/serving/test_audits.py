"""What `evaluate` answers beside accuracy, for a run and for any model's predictions."""

import base64
import json
import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn import metrics

from asgdro_plugin import evaluate, load_run, train
from asgdro_plugin.errors import UserError
from asgdro_plugin.intervals import Scored, of_difference, of_minimum
from asgdro_plugin.serving.quality import calibration_error
from tests.data.custom.tables import noisy
from tests.support import write_domains


def loans(size=2000, seed=0):
    """A table, and a model's answers. It is right on 90%, but guesses for young people in Ash."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": random.permutation(size),
            "age": random.integers(18, 80, size),
            "town": random.choice(["Ash", "Elm", "Oak"], size),
            "label": random.choice(["no", "yes"], size),
            "group": random.choice(["f", "m"], size),
        }
    )
    is_right = random.random(size) < np.where((table.age < 40) & (table.town == "Ash"), 0.5, 0.9)
    says_yes = (table.label == "yes") == is_right
    p_yes = np.where(says_yes, 0.5, 0) + random.random(size) / 2
    return table, pd.DataFrame(
        {"id": table.id, "prediction": np.where(says_yes, "yes", "no"), "p_yes": p_yes}
    )


def test_a_file_of_predictions_gets_scikit_learns_figures():
    table, answers = loans()
    found = evaluate(answers, table)
    cells = (answers.prediction == table.label).groupby([table.group, table.label])
    assert list(found.group_accs.values()) == cells.mean().tolist()
    assert found.worst_group_interval == of_minimum(cells.sum(), cells.size())
    assert found.worst_class_acc == metrics.recall_score(table.label, answers.prediction, average=None).min()
    for group in "fm":
        labels, own = table.label[table.group == group], answers[table.group == group]
        precision, recall, *_ = metrics.precision_recall_fscore_support(labels, own.prediction)
        quality = found.by_group[group]
        assert [*quality.precision.values(), *quality.recall.values()] == pytest.approx([*precision, *recall])
        assert quality.auc == pytest.approx(metrics.roc_auc_score(labels, own.p_yes))


def test_calibration_error_is_the_mean_gap_in_tenths():
    stated = np.repeat([0.1, 0.9], 50)
    assert calibration_error(
        np.stack([1 - stated, stated], 1), np.repeat([0, 1, 0], [50, 25, 25])
    ) == pytest.approx(0.25)


def test_rows_are_matched_by_any_ids_or_else_by_their_order():
    table, answers = loans(200)
    expected, shuffled = evaluate(answers, table), answers.sample(frac=1, random_state=0)
    assert evaluate(shuffled, table) == expected
    assert evaluate(shuffled.drop(columns="id").assign(row=shuffled.index + 1), table) == expected
    assert (
        evaluate(answers[["prediction"]].set_axis(["guess"], axis=1), table, prediction_column="guess")
        == expected
    )
    both = table.assign(prediction=answers.prediction)
    assert evaluate(both, both) == expected
    assert (
        evaluate(
            both.assign(prediction=both.prediction == "yes"),
            both[["group"]].assign(id=both.id, y=both.label == "yes"),
            label_column="y",
        ).acc
        == expected.acc
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, t: a[1:], "has 199 rows"),
        (lambda a, t: a.assign(id=a.id + 1), "differ in their id"),
        (lambda a, t: a.drop(columns="id").assign(label=t.label)[::-1], "differ in their label"),
        (lambda a, t: a.assign(prediction=(a.prediction == "yes") * 1), "but the labels are 'no'; 'yes'"),
        (lambda a, t: a.assign(prediction=a.prediction.replace("yes", "Yes")), "predicts 'Yes'"),
        (lambda a, t: a.assign(prediction=a.p_yes), "columns named p_<class>"),
        (lambda a, t: a.assign(p_yes=a.p_yes * 100), "add up to 1"),
        (lambda a, t: a.assign(p_yes=a.p_yes.mask(a.index == 4)), "Row 5 of .* has no p_yes"),
        (lambda a, t: a.rename(columns={"prediction": "predicted"}), "prediction_column"),
        (lambda a, t: a.assign(prediction=a.prediction.replace("yes", "y")), "predicts 'y'"),
        (lambda a, t: a.rename(columns={"id": "loan_id"})[::-1], "give both columns one title"),
        (lambda a, t: a.assign(p_yes="high"), "p_yes of .* more than numbers"),
    ],
)
def test_a_file_that_may_be_misread_is_refused(change, message):
    table, answers = loans(200)
    with pytest.raises(UserError, match=message):
        evaluate(change(answers, table), table)


@pytest.mark.parametrize("name", ["-1", "none", "unknown"])
def test_a_class_that_the_model_ignores_counts_whatever_its_name(name):
    table, answers = loans(200)
    table = table.assign(label=table.label.replace("no", name))
    found = evaluate(answers[["id"]].assign(prediction="yes"), table)
    assert (found.worst_group_acc, found.acc) == (0, (table.label == "yes").mean())

    table, answers = loans(200)
    table.loc[:19, "label"] = name
    with pytest.raises(UserError, match="may be a class or stand for none"):
        evaluate(answers, table)
    found = evaluate(answers[["id", "prediction"]], table, allow_unknown_classes=True)
    assert found.acc == (answers.prediction == table.label).mean()


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.rename(columns={"p_yes": "P_Yes"}),
        lambda a: a.rename(columns={"p_yes": "calibrated_yes"}),
        lambda a: a.assign(p_no=1 - a.p_yes, p_value=0.3),
    ],
)
def test_scores_under_other_titles(change):
    table, answers = loans(200)
    assert evaluate(change(answers), table).by_group == evaluate(answers, table).by_group


def test_ids_that_differ_only_in_their_last_digits():
    table, answers = loans(200)
    expected = evaluate(answers, table)
    table, answers = (each.assign(id=1.7e9 + each.id + 0.25) for each in (table, answers))
    assert evaluate(answers[::-1], table) == expected


def test_labels_that_come_later_are_matched_by_the_ids_that_predict_keeps(asgdro, tmp_path):
    model = train(noisy(), "ERM", tmp_path / "run", steps=20, quiet=True)
    new = noisy(300, seed=1).assign(id=range(300))
    new.drop(columns=["label", "group"]).to_csv(tmp_path / "new.csv", index=False)
    asgdro("predict", tmp_path / "run", tmp_path / "new.csv", "--output", file := tmp_path / "answers.csv")
    assert evaluate(file, new.sort_values("x0")).group_accs == evaluate(model, new).group_accs


def test_validation_rows_get_a_warning(asgdro, tmp_path):
    noisy().to_csv(data := tmp_path / "t.csv", index=False)
    train(data, "ERM", tmp_path / "run", feature_columns="*", steps=5, quiet=True)
    splits = [[], ["--split", "val"], ["--split", "test"]]
    said = [asgdro("evaluate", tmp_path / "run", data, *split).err for split in splits]
    assert ["optimistic" in each for each in said] == [True, True, False]


def test_a_file_of_numbers():
    table = noisy().assign(label=noisy().x0)
    found = evaluate(pd.DataFrame({"prediction": table.label + np.where(table.group == "a", 2, -1)}), table)
    assert found.group_rmses == pytest.approx({"a": 2, "b": 1})


def test_a_run_and_its_own_predictions_agree_and_do_not_differ(asgdro, tmp_path):
    train(noisy(), "ERM", tmp_path / "run", steps=20, quiet=True)
    noisy(300, seed=1).assign(group=np.resize(["=a", "b"], 300)).to_csv(
        data := tmp_path / "new.csv", index=False
    )
    asgdro("predict", tmp_path / "run", data, "--output", file := tmp_path / "answers.csv")
    found = json.loads(asgdro("evaluate", file, data, "--against", tmp_path / "run", "--format", "json").out)
    assert found["group_accs"] == found["against"]["group_accs"]
    assert found["by_group"]["b"]["calibration_error"] == pytest.approx(
        found["against"]["by_group"]["b"]["calibration_error"], abs=1e-5
    )
    assert [lead for lead, _ in found["differences"].values()] == [0, 0]


def test_against_compares_on_the_rows_that_neither_trained_on(asgdro, tmp_path):
    table, answers = loans(600)
    table = table.assign(x=noisy(600).x1)
    model = train(table, "ERM", tmp_path / "run", steps=5, quiet=True)
    found = evaluate(answers, table, against=model)
    fresh = (pd.read_csv(tmp_path / "run" / "split.csv").split != "train").to_numpy()
    groups = table.groupby(["group", "label"]).ngroup()[fresh]
    both = [
        Scored.of(groups, (own == table.label)[fresh]) for own in (answers.prediction, model.predict(table))
    ]
    assert (found.left_out, found.differences["worst_group_acc"][1]) == ((~fresh).sum(), of_difference(*both))
    assert found.differences["acc"][1][0] > 0


def test_it_finds_where_a_model_fails_and_nothing_much_where_it_does_not():
    table, answers = loans(6000)
    worst = evaluate(answers, table, find_groups=True).found_groups[0]
    assert (
        "town is Ash" in worst.condition,
        bool(re.search(r"age is .*at most [23]\d", worst.condition)),
    ) == (True, True)
    assert worst.interval[0] < 0.5 < worst.interval[1] < 0.7
    level = table.assign(age=table.age.to_numpy()[::-1], town=table.town.to_numpy()[::-1])
    found = evaluate(answers, level, find_groups=True)
    assert all(each.score < found.acc + 0.02 < each.interval[1] + 0.04 for each in found.found_groups)


def test_found_conditions_speak_of_gaps_and_dates():
    table, answers = loans(3000)
    is_wrong = (answers.prediction != table.label).to_numpy()
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.where(is_wrong, 40, 0) + np.arange(3000) % 30, "D")
    for column, condition in [(table.age.mask(is_wrong), "c is empty"), (day, "c is at least 2020-02-0?\\d")]:
        found = evaluate(answers, table[["label", "group"]].assign(c=column), find_groups=True).found_groups
        assert re.fullmatch(condition + ".?", found[0].condition)


@pytest.mark.parametrize("is_regression", [False, True])
def test_the_page_has_its_plots_and_keeps_names_as_text(asgdro, tmp_path, is_regression):
    table, answers = loans()
    name = "_<script>$x^$"
    if is_regression:
        table, answers = (
            table.assign(label=table.age + 0.5),
            answers.assign(prediction=table.age + answers.p_yes),
        )
    table.assign(group=table.group.replace("f", name)).to_csv(tmp_path / "t.csv", index=False)
    answers.to_csv(file := tmp_path / "a.csv", index=False)
    command = ["evaluate", file, tmp_path / "t.csv", "--against", file, "--find_groups", "--format"]
    page = BeautifulSoup(asgdro(*command, "html").out, "html.parser")
    plots = [base64.b64decode(image["src"].partition(",")[2]).decode() for image in page.find_all("img")]
    assert (len(plots), page.find("script"), name in page.text) == (3 - is_regression, None, True)
    assert all("_&lt;script&gt;$x^$" in plot for plot in plots[: 1 if is_regression else 3])
    assert len(page.find_all("table")) == asgdro(*command, "markdown").out.count("### ") == 4 - is_regression


def test_a_sweeps_folder_is_its_winner_on_validation_data(asgdro, tmp_path):
    noisy(400).to_csv(data := tmp_path / "t.csv", index=False)
    for algorithm, lr in [("ERM", 1e-9), ("ASGDRO", 0.01), ("ASGDRO", 1e-9)]:
        train(
            data,
            algorithm,
            tmp_path / "sweep" / f"{algorithm}{lr}",
            {"lr": lr},
            feature_columns="*",
            steps=20,
        )
    winner = tmp_path / "sweep" / "ASGDRO0.01"
    assert load_run(tmp_path / "sweep").run.file.parent == winner
    for command in (["predict"], ["evaluate", "--split", "test"]):
        printed = asgdro(command[0], tmp_path / "sweep", data, *command[1:])
        assert (printed.out, str(winner) in printed.err) == (
            asgdro(command[0], winner, data, *command[1:]).out,
            True,
        )

    write_domains(tmp_path / "photos", ["day", "night"])
    small = {"backbone": "small_cnn", "image_size": 4}
    train(tmp_path / "photos", "ERM", tmp_path / "sweep" / "photos", small, steps=1)
    refusal = asgdro("export", tmp_path / "sweep", "--output", tmp_path / "m.onnx", status=2).err
    assert re.search(rf"(?s)2 tasks.*{winner}", refusal)
    assert f"without day: {tmp_path / 'sweep' / 'photos'}" in refusal
