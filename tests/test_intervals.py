import numpy as np
import pytest
from scipy import stats

from asgdro_plugin.intervals import Scored, exact_bounds, of_difference, of_minimum
from benchmarks.coverage import coverages


def test_a_groups_interval_is_scipys_exact_one():
    cases = [(0, 1), (1, 1), (3, 10), (640, 642)]
    expected = [tuple(stats.binomtest(*case).proportion_ci()) for case in cases]
    np.testing.assert_allclose(np.transpose(exact_bounds(*zip(*cases, strict=True))), expected, atol=1e-9)


def test_only_the_upper_end_of_a_minimum_is_corrected_for_the_groups():
    cases = [(3, 5), (400, 500), (19, 20), (20, 20)]
    low = min(stats.binomtest(*case).proportion_ci(0.95).low for case in cases)
    high = min(stats.binomtest(*case).proportion_ci(1 - 0.05 / 4).high for case in cases)
    assert of_minimum(*zip(*cases, strict=True)) == pytest.approx((low, high))


def test_one_groups_difference_is_newcombes():
    """Both are right on 20 examples, the first alone on 12, the second alone on 2, and neither on 16."""
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [20, 12, 2, 16], axis=1).astype(bool)
    a, b = (stats.binomtest(int(hits.sum()), 50).proportion_ci(method="wilson") for hits in (first, second))
    correlation = (20 * 16 - 12 * 2 - 25) / np.sqrt(32 * 18 * 22 * 28)

    def reach(x, y):
        return np.sqrt(x**2 + y**2 - 2 * correlation * x * y)

    expected = 0.2 - reach(0.64 - a.low, b.high - 0.44), 0.2 + reach(a.high - 0.64, 0.44 - b.low)
    assert of_difference(Scored.of([0] * 50, first), Scored.of([0] * 50, second)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("pair", "groups", "rows", "top", "trials"),
    [
        (("level", "one weak"), 50, 20, 0.9, 1),
        (("level", "one weak"), 16, 500, 0.9, 1),
        (("level", "level"), 16, 20, 0.9, 3),
        (("one weak", "one weak"), 4, 5, 0.99, 1),
    ],
)
def test_the_intervals_cover(pair, groups, rows, top, trials):
    assert coverages(pair, groups, rows, top, trials=trials, repeats=200).min() >= 0.93
