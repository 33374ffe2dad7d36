import copy

import pytest
import torch
from torch import nn

from tests.core.toy import Toy, cross_entropy_of, robust_for, small_network, step

ROUTES = [{}, {"rho": 0}, {"perturbation": "per_group"}, {"perturbation": "momentum"}]
ROUTES += [{"micro_batch": 2}, {"ascent_fraction": 0.5}]
SIZES = [4, 2, 5]


def pair(model, **options):
    options = {"num_groups": 3, "eta": 0.5, **options}
    return [robust_for(each, 0.9, **options) for each in (model, copy.deepcopy(model))]


def draw():
    return torch.randn(11, 3, dtype=torch.float64), torch.randint(2, (11,)), torch.randint(3, (11,))


def in_pieces(robust, x, y, g):
    *earlier, last = zip(x.split(SIZES), y.split(SIZES), g.split(SIZES), strict=True)
    for *batch, groups in earlier:
        robust.accumulate(*batch, groups=groups)
    return robust.step(cross_entropy_of(robust.model), *last[:2], groups=last[2])


def assert_same(*steps):
    torch.testing.assert_close(*([s.model.state_dict(), s.group_weights] for s in steps), atol=1e-12, rtol=0)


@pytest.mark.parametrize("options", ROUTES, ids=str)
def test_accumulated_batches_are_one_batch(options):
    torch.manual_seed(0)
    whole, pieces = pair(small_network(), **options)
    for _ in range(3):
        x, y, g = draw()
        expected = whole.step(cross_entropy_of(whole.model), x, y, groups=g)
        torch.testing.assert_close(in_pieces(pieces, x, y, g).group_losses, expected.group_losses)
    assert_same(whole, pieces)


@pytest.mark.parametrize("rho", [0, 0.5])
def test_with_dropout_and_batch_norm_it_is_as_if_every_graph_were_kept(rho):
    torch.manual_seed(0)
    kept, pieces = pair(nn.Sequential(nn.Dropout(0.3), small_network(batch_norm=True)), rho=rho)
    (x, y, g), losses = draw(), cross_entropy_of(kept.model)
    torch.manual_seed(1)
    kept.step(lambda x, y: torch.cat([*map(losses, x.split(SIZES), y.split(SIZES))]), x, y, groups=g)
    torch.manual_seed(1)
    in_pieces(pieces, x, y, g)
    assert_same(kept, pieces)


def test_a_refused_batch_takes_those_before_it_along():
    robust = robust_for(Toy())
    robust.accumulate(torch.ones(2), groups=[0])
    with pytest.raises(ValueError, match="groups has 1 ids"):
        step(robust)
    assert not step(robust).skipped


def test_a_trainers_own_step_afterwards_moves_nothing():
    robust = robust_for(Toy(), momentum=0.9)
    step(robust)
    point = robust.model.point
    robust.optimizer.step()
    assert robust.model.point == point


def test_backward_leaves_the_step_to_the_caller():
    whole, halves = pair(small_network())
    x, y, g = draw()
    whole.step(cross_entropy_of(whole.model), x, y, groups=g)
    before = copy.deepcopy(halves.model.state_dict())
    assert not halves.backward(cross_entropy_of(halves.model), x, y, groups=g).skipped
    torch.testing.assert_close(halves.model.state_dict(), before, atol=0, rtol=0)
    halves.optimizer.step()
    assert_same(whole, halves)
