import json

import numpy as np
import pytest
from scipy import stats

from asgdro_plugin.intervals import Scored, of_difference
from asgdro_plugin.reports.comparison import compare
from asgdro_plugin.reports.intervals import OnRows, of_worst_groups, over_trials, percentiles, resampled
from asgdro_plugin.reports.results import build_report
from tests.reports.synthetic import domain_record, split_record, write_run


def write_scores(root, algorithm, scores, **args):
    for trial, score in scores.items():
        folder = root / f"{algorithm}{trial}{args.get('hparams_seed', '')}"
        write_run(folder, [split_record(0.5, score)], algorithm=algorithm, trial_seed=trial, **args)


def test_the_difference_is_paired_by_trial(asgdro, tmp_path):
    write_scores(tmp_path, "ERM", {0: 0.1, 1: 0.50, 2: 0.70, 3: 0.90})
    write_scores(tmp_path, "ASGDRO", {1: 0.52, 2: 0.73, 3: 0.91, 4: 0.2})
    write_scores(tmp_path, "IRM", {3: 0.8})
    write_scores(tmp_path, "IRM", {3: 0.8}, hparams_seed=1)
    write_scores(tmp_path, "Fish", {7: 0.8})
    printed = asgdro("report", tmp_path, "--against", "erm", "--format", "json")
    rows = {row["variant"]: row for row in json.loads(printed.out) if row["metric"] == "worst_group_acc"}
    found = {
        name: [row[key] for key in ("difference", "low", "high", "paired_trials")]
        for name, row in rows.items()
    }
    expected = stats.ttest_rel([52, 73, 91], [50, 70, 90]).confidence_interval()
    assert found["ASGDRO"] == pytest.approx([2, *expected, 3])
    assert (found["ERM"], found["Fish"]) == ([0, 0, 0, 4], [None, None, None, 0])
    assert found["IRM"] == [pytest.approx(-10), None, None, 1]
    assert ("too few trials" in printed.err, "have: Fish 0, IRM 1." in printed.err) == (True, True)
    assert "unequal search budgets, in numbers of settings (ASGDRO 1, ERM 1, Fish 1, IRM 2)" in printed.err
    table = asgdro("report", tmp_path, "--against", "ERM").out
    assert ("+2.0 [-0.5, +4.5]" in table, "covers seeds" in table, "over test examples" in table) == (
        True,
        True,
        False,
    )


def test_domains_and_their_average(tmp_path):
    for trial in range(3):
        for env in range(4):
            for name, gain in [("ERM", 0), ("ASGDRO", 0.01 * (env + trial))]:
                record = domain_record(lambda *_, gain=gain: 0.5 + gain)
                write_run(
                    tmp_path / f"{name}{trial}{env}",
                    [record],
                    algorithm=name,
                    trial_seed=trial,
                    test_envs=[env],
                )
    compare(report := build_report(tmp_path, "training_domain"), "ERM")
    ours = [cell.difference for cell in report.cells if cell.title == "ASGDRO"]
    assert [each.mean for each in ours] == pytest.approx([1, 2, 3, 4, 2.5])
    assert ours[-1].over_trials == pytest.approx(over_trials([1.5, 2.5, 3.5]))


@pytest.mark.parametrize("trials", [3, 5])
def test_the_interval_over_trials_covers_the_truth_95_times_in_100(trials):
    intervals = map(over_trials, np.random.default_rng(0).normal(1, 2, (2000, trials)))
    assert np.mean([low < 1 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.012)


def two_models(random, sizes, accuracies):
    """The second is right wherever a shared difficulty allows, give or take its own luck."""
    groups = np.repeat(range(len(sizes)), sizes)
    ease = random.random(len(groups))
    own = np.where(random.random(len(groups)) < 0.5, ease, random.random(len(groups)))
    hits = (luck < np.array(each)[groups] for luck, each in zip((ease, own), accuracies, strict=True))
    return tuple(OnRows(np.arange(len(groups)), Scored(groups, each)) for each in hits)


def test_the_interval_of_an_average_covers_the_truth_about_95_times_in_100():
    random = np.random.default_rng(0)
    pairs = (two_models(random, [300, 150], [[0.95, 0.75], [0.9, 0.7]]) for _ in range(400))
    intervals = [percentiles(resampled([pair], seed)) for seed, pair in enumerate(pairs)]
    assert np.mean([low < 0.05 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.03)


def test_the_bootstrap_is_scipys_paired_one():
    random = np.random.default_rng(0)
    pairs = [two_models(random, [200, 60], [[0.8, 0.75], [0.7, 0.7]]) for _ in range(2)]

    def difference(rows):
        return np.mean(
            [first.scored.hits[rows].mean() - second.scored.hits[rows].mean() for first, second in pairs]
        )

    plain = stats.bootstrap(
        [np.arange(260)], difference, n_resamples=4000, method="percentile", random_state=0
    )
    assert percentiles(resampled(pairs, 0)) == pytest.approx(plain.confidence_interval, abs=0.01)


def test_worst_groups_are_bounded_trial_by_trial_and_only_on_shared_examples():
    random = np.random.default_rng(0)
    pairs = [two_models(random, [200, 60], [[0.8, 0.75], [0.7, 0.7]]) for _ in range(2)]
    ends = [of_difference(first.scored, second.scored) for first, second in pairs]
    assert of_worst_groups(pairs) == pytest.approx(np.mean(ends, axis=0))
    assert of_worst_groups([pairs[0], [model._replace(rows=model.rows + 1) for model in pairs[1]]]) is None
