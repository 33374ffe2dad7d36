import copy
import pickle

import pytest
import torch
from torch import nn

from asgdro_plugin import load_run
from asgdro_plugin.errors import UserError
from asgdro_plugin.training.evaluation import Evaluator
from asgdro_plugin.training.processes import Processes
from tests.algorithms.test_speed import GROUPS, TASK, around, build
from tests.support import load_data
from tests.training.test_loop import run

TARGETS = torch.arange(len(GROUPS)) % 2


def with_norm():
    return around(nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten())


def weights_along_training(method, steps=5):
    history, device = [], next(method.parameters()).device
    for _ in range(steps):
        method.update(torch.randn(len(GROUPS), *TASK.input_shape).to(device), TARGETS.to(device), GROUPS)
        history.append(nn.utils.parameters_to_vector(method.network.parameters()).detach())
    return torch.stack(history)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("algorithm", ["ASGDRO", "LISA"])
@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.2] * 5),
        ({"weight_average_start": 3}, [0, 0, 0, 0.5, 0.5]),
        ({"weight_average_start": 2, "weight_average_decay": 0.9}, [0, 0, 0.81, 0.09, 0.1]),
        ({"weight_average_start": 9}, [0, 0, 0, 0, 1.0]),
    ],
)
def test_evaluation_uses_the_average_and_training_is_unchanged(options, shares, algorithm, device):
    plain = weights_along_training(build(with_norm, algorithm, lr=0.05).to(device))
    method = build(with_norm, algorithm, lr=0.05, weight_average=True, **options).to(device)
    assert torch.equal(weights_along_training(method), plain)
    expected = copy.deepcopy(method.evaluated_network)
    nn.utils.vector_to_parameters(torch.tensor(shares).to(plain) @ plain, expected.parameters())
    x = torch.randn(3, *TASK.input_shape, device=device)
    torch.testing.assert_close(pickle.loads(pickle.dumps(method)).eval()(x), expected.eval()(x))


def test_running_statistics_are_those_of_the_averaged_weights():
    method, x = (
        build(with_norm, "ERM", lr=0.1, weight_average=True),
        torch.rand(len(GROUPS), *TASK.input_shape),
    )
    method.update(x, TARGETS, GROUPS)
    convolution, norm = method.evaluated_network[:2]
    expected = norm.running_mean.clone()
    for _ in range(3):
        method.update(x, TARGETS, GROUPS)
        expected = 0.9 * expected + 0.1 * convolution(x).mean((0, 2, 3))
    torch.testing.assert_close(norm.running_mean, expected)
    assert not torch.allclose(norm.running_mean, method.network[1].running_mean)


def test_frozen_statistics_and_skipped_steps_stay_out():
    method = build(backbone="test_resnet", freeze_bn=True, weight_average=True).train()
    weights_along_training(method, 2)
    torch.testing.assert_close(list(method.evaluated_network.buffers()), list(method.network.buffers()))
    before = copy.deepcopy(method.state_dict())
    assert method.update(torch.full((len(GROUPS), *TASK.input_shape), torch.nan), TARGETS, GROUPS).skipped
    torch.testing.assert_close(method.state_dict(), before, atol=0, rtol=0)


def test_a_run_records_and_keeps_the_averaged_model(tmp_path):
    plain, averaged = (
        run(tmp_path / str(on), {"weight_average": on, "lr": 0.02}, steps=30, checkpoint_freq=30)[-1]
        for on in (False, True)
    )
    assert (plain["loss"] == averaged["loss"], plain["val_acc"] == averaged["val_acc"]) == (True, False)
    method = load_run(tmp_path / "True", "last").method
    metrics, _ = Evaluator(method, load_data("ColoredDigits"), Processes(torch.device("cpu")))(
        ["val", "test"], seed=0
    )
    assert metrics.items() <= averaged.items()


def test_an_average_that_would_never_begin_is_refused(tmp_path):
    with pytest.raises(UserError, match="nothing would be averaged"):
        run(tmp_path, {"weight_average": True, "weight_average_start": 3}, steps=3)


@pytest.mark.host
def test_domainbed_scores_and_saves_the_average(host):
    from tests.hosts.domainbed.test_modules import build, minibatches

    averaging, plain, new = (build(host, "ASGDRO", weight_average=on) for on in (True, False, True))
    history, x = [], minibatches()[0][0]
    for step in range(3):
        assert averaging.update(minibatches(step)) == plain.update(minibatches(step))
        history.append(nn.utils.parameters_to_vector(plain.parameters()).detach())
    nn.utils.vector_to_parameters(torch.stack(history).mean(0), plain.parameters())
    new.load_state_dict(averaging.state_dict(), strict=True)
    for algorithm in (averaging, new):
        torch.testing.assert_close(algorithm.eval().predict(x), plain.eval().predict(x))
