import numpy as np
import pytest

from asgdro_plugin.data.samplers import PerDomain, Sampling, Uniform
from tests.support import load_data


def test_uniform_sampler_passes_over_everything_before_repeating():
    drawn = np.concatenate([Uniform(10, 4, seed=0)(step) for step in range(5)])
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert list(drawn[:10]) != list(drawn[10:])


def test_balanced_sampler_draws_groups_equally():
    data = load_data("ColoredDigits")
    drawn = Sampling(sampler="balanced", batch_size=40_000).build_sampler(data, seed=0)(0)
    assert (data.train.groups[drawn].bincount() / 40_000).tolist() == pytest.approx([0.25] * 4, abs=0.01)
    assert set(drawn) == set(range(1000))


@pytest.mark.parametrize(("balanced", "share"), [(False, 0.1), (True, 0.5)])
def test_per_domain_sampler(balanced, share):
    domains, classes = np.arange(20) // 10, (np.arange(20) % 10 == 0).astype(int)
    drawn = PerDomain(domains, classes if balanced else None, 5000, seed=0)(7)
    assert domains[drawn].tolist() == [0] * 5000 + [1] * 5000
    assert classes[drawn].mean() == pytest.approx(share, abs=0.02)
