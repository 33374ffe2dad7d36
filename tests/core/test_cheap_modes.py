"""What ``ascent_fraction`` and momentum add to the tests that every route of the step shares."""

import pytest
import torch
from torch import nn

from asgdro_plugin import ASGDRO
from tests.core.toy import Toy, near, robust_for, step
from tests.support import FIXTURES


@pytest.mark.parametrize(
    ("fraction", "expected"), [(0.25, [2, 6, 9, 10]), (0.01, [4, 9, 10]), (1, list(range(11)))]
)
def test_the_ascent_sees_a_share_of_each_group_and_at_least_one(fraction, expected):
    toy, seen = Toy(), []

    def losses(rows):
        seen.append(rows.tolist())
        return toy(rows + 1)

    robust = robust_for(toy, num_groups=3, ascent_fraction=fraction)
    robust.step(losses, torch.arange(11), groups=[0] * 8 + [2, 2, 1])
    assert seen == [expected, list(range(11))]


def test_momentum_makes_one_pass_and_the_first_is_unperturbed():
    toy = Toy()
    robust = robust_for(toy, perturbation="momentum", adaptive=False)
    step(robust)
    step(robust)
    # The first gradient is (3, 2), which takes θ to (0.7, 1.8).
    assert toy.visited == [near(1, 2), near(0.7 + 0.5 * 3 / 13**0.5, 1.8 + 0.5 * 2 / 13**0.5)]


def test_momentum_is_not_scaled_with_the_loss():
    scaled = robust_for(Toy(), perturbation="momentum", scaler=torch.amp.GradScaler("cpu", growth_interval=1))
    plain = robust_for(Toy(), perturbation="momentum")
    for _ in range(3):
        step(scaled)
        step(plain)
    assert scaled.model.point == near(*plain.model.point)


def test_momentum_is_the_gradient_even_where_the_optimiser_overwrites_it():
    toy = Toy()
    optimizer = torch.optim.SGD(toy.parameters(), 0.1, momentum=0.9, nesterov=True, foreach=True)
    robust = ASGDRO(toy, optimizer, 1, perturbation="momentum")
    step(robust)
    assert tuple(m.item() for m in robust.state_dict()["momentum"].values()) == near(3, 2)


def test_a_parameter_that_the_last_step_did_not_use_is_not_perturbed():
    toy = Toy()
    robust = robust_for(toy, perturbation="momentum")
    step(robust)
    step(robust, lambda x: toy.a**2 * x)
    step(robust)
    assert toy.visited[-1][1] == pytest.approx(1.8)


def test_no_memory_for_the_momentum_changes_nothing(monkeypatch):
    robust = robust_for(Toy(), momentum=0.9, perturbation="momentum")
    monkeypatch.setattr(robust.momentum, "after", lambda *_: bytearray(2**60))
    with pytest.raises(MemoryError):
        step(robust)
    assert (robust.model.point, robust.optimizer.state, robust.state_dict()["momentum"]) == ((1, 2), {}, {})


def test_a_parameter_frozen_later_is_no_longer_perturbed():
    toy = Toy()
    robust = robust_for(toy, perturbation="momentum")
    step(robust)
    toy.b.requires_grad_(False)
    step(robust)
    assert toy.visited[1][1] == toy.point[1] == pytest.approx(1.8)


def test_momentum_state_of_format_1_loads():
    robust = robust_for(Toy(), perturbation="momentum")
    robust.load_state_dict(torch.load(FIXTURES / "format_1" / "momentum_state.pt", weights_only=True))
    assert tuple(m.item() for m in robust.state_dict()["momentum"].values()) == near(3, 2)


def test_momentum_of_another_model_is_refused_and_nothing_is_loaded():
    source = robust_for(Toy(), perturbation="momentum", num_groups=2, eta=1)
    step(source)
    target = robust_for(nn.Linear(2, 2), perturbation="momentum", num_groups=2)
    with pytest.raises(ValueError, match="momentum does not fit"):
        target.load_state_dict(source.state_dict())
    assert target.group_weights.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"ascent_fraction": value}, "above 0 and at most 1") for value in (0, 25, torch.nan, "0.5")),
        ({"ascent_fraction": 0.5, "perturbation": "momentum"}, "no ascent pass"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        robust_for(Toy(), **options)
