import numpy as np
import pytest

from asgdro_plugin.data.samplers import Balanced, PerDomain, Uniform


def test_uniform_sampler_passes_over_everything_before_repeating():
    drawn = np.concatenate([Uniform(10, 4, seed=0)(step) for step in range(5)])
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert list(drawn[:10]) != list(drawn[10:])


def test_balanced_sampler_draws_groups_equally():
    groups = np.array([0] * 97 + [5] * 3)
    drawn = Balanced(groups, 10_000, seed=0)(0)
    assert (groups[drawn] == 5).mean() == pytest.approx(0.5, abs=0.02)
    assert set(drawn) == set(range(100))


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.1), (True, 0.5)])
def test_per_domain_sampler(balanced, share):
    domains, classes = np.arange(20) // 10, (np.arange(20) % 10 == 0).astype(int)
    drawn = PerDomain(domains, classes if balanced else None, 5000, seed=0)(7)
    assert domains[drawn].tolist() == [0] * 5000 + [1] * 5000
    assert classes[drawn].mean() == pytest.approx(share, abs=0.02)
