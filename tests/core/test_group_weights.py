import pytest
import torch
import torch.nn.functional as F

from asgdro_plugin import ASGDRO
from tests.core.toy import Toy, near, robust_for, step


def weigh(losses, groups, **options):
    toy = Toy()
    robust = robust_for(toy, **options)
    return robust.step(lambda x: x + 0 * toy.a, torch.tensor(losses), groups=torch.tensor(groups))


@pytest.fixture(params=[{}, {"perturbation": "per_group"}, {"micro_batch": 1}])
def route(request):
    return request.param


def test_weights_shift_towards_high_losses(route):
    result = weigh([1.0, 2, 3], [0, 1, 2], num_groups=3, eta=0.1, **route)
    assert (*result.group_weights.tolist(), result.loss.item()) == near(0.3006, 0.3322, 0.3672, 2.0666)


@pytest.mark.parametrize("losses", [[1000.0, 1001], [-1001.0, -1000]])
def test_large_losses_do_not_overflow(losses, route):
    result = weigh(losses, [0, 1], num_groups=2, eta=1, **route)
    assert tuple(result.group_weights.tolist()) == near(0.2689, 0.7311)
    assert result.group_weights.dtype == torch.float32


def test_a_missing_group_has_loss_zero_and_an_empty_one_no_weight(route):
    result = weigh([1.0, 2], [0, 1], num_groups=3, eta=0.1, **route)
    assert (*result.group_weights.tolist(), result.loss.item()) == near(0.3322, 0.3672, 0.3006, 1.0666)
    result = weigh([1.0, 2], [0, 1], num_groups=3, eta=0.1, group_sizes=[4, 4, 0], adjustment=1, **route)
    assert tuple(result.group_weights.tolist()) == near(0.4750, 0.5250, 0)


def test_objective_is_a_mean_of_group_means(route):
    assert weigh([1.0] * 9 + [3], [0] * 9 + [1], num_groups=2, eta=0, **route).loss.item() == 2


def test_losses_are_taken_as_given():
    toy = Toy(start=(10.0, 0.0))

    def losses(x):
        return F.cross_entropy(torch.stack([toy.a, toy.b])[None], torch.tensor([0]), reduction="none")

    assert step(robust_for(toy, rho=0), losses).loss.item() == pytest.approx(0.000045, abs=1e-6)


@pytest.mark.parametrize(
    ("losses", "groups", "message"),
    [
        (lambda toy, x: toy(x).mean(), [0, 1], r"shape \(2,\), but returned shape \(\)"),
        (lambda toy, x: toy(x)[:, None], [0, 1], r"returned shape \(2, 1\)"),
        (lambda toy, x: toy(x).detach(), [0, 1], "no gradient"),
        (lambda toy, x: Toy()(x), [0, 1], "none of the optimiser's parameters"),
        (Toy.forward, [0, 3], r"holds \[3\].*range 0 to 2"),
        (Toy.forward, [-1, 0], r"holds \[-1\]"),
        (Toy.forward, [0.0, 1.0], "integer id"),
        (Toy.forward, [[0], [1]], "one-dimensional"),
        (Toy.forward, [0, 1, 2], "3 ids, but a part of the batch has 2"),
    ],
)
def test_bad_batches_are_refused(losses, groups, message):
    toy = Toy()
    with pytest.raises(ValueError, match=message):
        robust_for(toy, num_groups=3).step(lambda x: losses(toy, x), torch.ones(2), groups=groups)
    assert toy.point == (1, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rho": -1, "eta": float("nan")}, "rho must be.*eta must be"),
        ({"num_groups": 0}, "num_groups must be"),
        ({"num_groups": 10**9}, "limit of 100,000.*max_groups"),
        ({"perturbation": "each"}, "per_group"),
        ({"micro_batch": 0}, "micro_batch must be"),
        ({"max_grad_norm": 0}, "max_grad_norm must be"),
        ({"adjustment": 1}, "pass group_sizes"),
        ({"group_sizes": [1, 2]}, "one size per group"),
        ({"group_sizes": [0]}, "not all 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        robust_for(Toy(), **options)


def test_an_optimiser_that_needs_a_closure_is_refused():
    toy = Toy()
    with pytest.raises(ValueError, match="LBFGS"):
        ASGDRO(toy, torch.optim.LBFGS(toy.parameters()), 1)


def test_a_state_for_other_groups_is_refused():
    with pytest.raises(ValueError, match="state has 3 groups"):
        robust_for(Toy(), num_groups=2).load_state_dict(robust_for(Toy(), num_groups=3).state_dict())


def test_a_tiny_update_is_not_rounded_away():
    toy = Toy()
    robust = robust_for(toy, num_groups=4000, eta=1e-7, rho=0)
    robust.weights.half()
    step(robust)
    log_weights = robust.state_dict()["log_weights"]
    assert (log_weights[0] - log_weights[1]).item() == pytest.approx(3.5e-7, rel=1e-4)
