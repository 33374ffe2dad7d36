"""Weights that are computed, shared, held in half precision, or left out of the optimiser."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from asgdro_plugin import ASGDRO
from tests.core.reference import reference_step
from tests.core.toy import cross_entropy_of, small_network

MODES = [{}, {"perturbation": "per_group"}, {"perturbation": "momentum"}, {"ascent_fraction": 0.5}]
PLAIN = {"rho": 0.5, "eta": 0.5, "adjustment": 0, "group_sizes": [1, 1], "adaptive": True}
PLAIN |= {"perturbation": "shared", "max_grad_norm": None}
GROUPS = torch.arange(8) % 2


def draw():
    return torch.randn(8, 3, dtype=torch.float64), torch.randint(2, (8,))


def tied(network):
    network[2].weight = network[0].weight


def older_spectral_norm(network):
    nn.utils.spectral_norm(network[0])
    # It keeps the computed weight, which the plain version could not copy.
    network[0].register_forward_hook(lambda layer, *_: setattr(layer, "weight", layer.weight.detach()))


CHANGES = {
    "spectral_norm": lambda network: parametrizations.spectral_norm(network[0]),
    "spectral_norm of a vector": lambda network: parametrizations.spectral_norm(network[0], "bias"),
    "older spectral_norm": older_spectral_norm,
    "weight_norm": lambda network: parametrizations.weight_norm(network[0]),
    "orthogonal": lambda network: parametrizations.orthogonal(network[0]),
    "tied": tied,
}


@pytest.mark.parametrize("micro_batch", [None, 3])
@pytest.mark.parametrize("mode", [*MODES, {"rho": 0}], ids=str)
@pytest.mark.parametrize("change", CHANGES)
def test_computed_and_shared_weights_match_the_plain_version(change, mode, micro_batch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    CHANGES[change](model)
    plain, q, history, options = copy.deepcopy(model), [0.5, 0.5], [], PLAIN | mode
    robust = ASGDRO(model, torch.optim.SGD(model.parameters(), 0.5), 2, micro_batch=micro_batch, **options)
    optimizer = torch.optim.SGD(plain.parameters(), 0.5)
    for x, y in (draw() for _ in range(3)):
        robust.step(cross_entropy_of(model), x, y, groups=GROUPS)
        q, _ = reference_step(plain, optimizer, q, x, y, GROUPS, history=history, **options)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "extra", [{}, {"micro_batch": 3}, {"max_grad_norm": 0.01}, {"scaled": True}], ids=str
)
@pytest.mark.parametrize("mode", [*MODES, {"rho": 0}], ids=str)
def test_an_optimiser_of_the_head_trains_it_as_on_a_frozen_body(mode, extra):
    torch.manual_seed(0)
    model, q, history = small_network(), [0.5, 0.5], []
    body, head, options = copy.deepcopy(model[:3]), copy.deepcopy(model[3]), PLAIN | mode | extra
    scaler = torch.amp.GradScaler("cpu", enabled=options.pop("scaled", False))
    robust = ASGDRO(model, torch.optim.SGD(model[3].parameters(), 0.5), 2, scaler=scaler, **options)
    optimizer = torch.optim.SGD(head.parameters(), 0.5)
    options.pop("micro_batch", None)
    visited = {}

    def losses(x, y, groups):
        visited.update(dict.fromkeys(groups.tolist(), copy.deepcopy(model[3])))
        return cross_entropy_of(model)(x, y)

    for x, y in (draw() for _ in range(3)):
        robust.step(losses, x, y, GROUPS, groups=GROUPS)
        q, _ = reference_step(head, optimizer, q, body(x).detach(), y, GROUPS, history=history, **options)
        loss = sum(q[k] * F.cross_entropy(visited[k](body(x[k::2])), y[k::2]) for k in (0, 1))
        torch.testing.assert_close(model[0].weight.grad, *torch.autograd.grad(loss, body[0].weight))
    torch.testing.assert_close([*model.parameters()], [*body.parameters(), *head.parameters()])


def test_a_skipped_step_leaves_no_gradient_for_a_second_optimiser():
    model = small_network()
    robust, (x, y) = ASGDRO(model, torch.optim.SGD(model[3].parameters(), 0.5), 2), draw()
    assert robust.step(cross_entropy_of(model), x * torch.nan, y, groups=GROUPS).skipped
    assert [parameter.grad for parameter in model.parameters()] == [None] * 4


@pytest.mark.parametrize("mode", [*MODES, {"adaptive": False}, {"micro_batch": 3}], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_that_lose_the_perturbation_are_refused(dtype, mode):
    torch.manual_seed(0)
    model = torch.nn.Linear(512, 512)
    robust = ASGDRO(model, torch.optim.SGD(model.parameters(), 0.0), 2, **{**mode, "rho": 0.001})
    model.to(dtype)  # After the step is built.
    before, x = model.weight.detach().clone(), torch.randn(4, 512, dtype=dtype)

    def two_steps():  # Momentum has no perturbation in its first.
        for _ in range(2):
            robust.step(lambda x: model(x).float().square().mean(1), x, groups=[0, 1, 0, 1])

    with pytest.raises(ValueError, match=f"{dtype}.*Hold them in float32.*autocast"):
        two_steps()
    assert torch.equal(model.weight, before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_that_hold_the_perturbation_are_trained(dtype):
    torch.manual_seed(0)
    model, x, reached = torch.nn.Linear(4, 1).to(dtype), torch.randn(4, 4).to(dtype), []
    for each in (copy.deepcopy(model).float(), model):
        robust = ASGDRO(each, torch.optim.SGD(each.parameters(), 0.1), 2, rho=1.0)
        robust.step(lambda x, each=each: each(x)[:, 0] ** 2, x.to(each.weight), groups=[0, 1, 0, 1])
        reached.append(each.weight.float())
    torch.testing.assert_close(*reached, atol=0.01, rtol=0)


@pytest.mark.parametrize(("rho", "trained"), [(0, slice(None)), (0.5, slice(1))])
def test_half_precision_weights_that_are_not_perturbed_are_allowed(rho, trained):
    model, (x, y) = small_network(), draw()
    model[3].bfloat16()
    robust = ASGDRO(model, torch.optim.SGD(model[trained].parameters(), 0.5), 2, rho=rho)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert not robust.step(lambda x: model[3](model[0](x).bfloat16())[:, 0], x, groups=y).skipped
