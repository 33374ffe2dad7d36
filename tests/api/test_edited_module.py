"""A module that was edited so that only its training differs is refused in the old run's folder."""

import random
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from asgdro_plugin import load_run, train
from asgdro_plugin.models import training_probe, user_module
from asgdro_plugin.models.training_probe import answers_differ, training_answer
from asgdro_plugin.models.user_module import UserNetwork
from asgdro_plugin.training.fit import _Loop
from tests.api.test_train import tensors
from tests.support import assert_same_run, contents

REFUSAL = "In training mode, your module"
SCRIPTS_GENERATOR = np.random.default_rng()
FORMS = {"": torch.empty(0, 4)}


class Net(nn.Module):
    """Each one that is built has other weights, buffers and generators, as in a script that is run again."""

    def __init__(self, in_training=lambda net, x: x, always=lambda net, x: x):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU())
        self.head = nn.Linear(8, 2)
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("shift", torch.randn(8))
        self.helpers = {"generator": np.random.default_rng(), "noise": torch.randn(8)}
        self.calls = 0
        self.in_training, self.always = in_training, always

    def forward(self, x):
        x = self.always(self, self.body(x)[:, self.order] + self.shift)
        if self.training:
            self.calls += 1
            x = self.in_training(self, x)
        return self.head(x)


def dropout(rate):
    return lambda net, x: F.dropout(x, rate)


EDITS = {
    "dropout": dropout,
    "noise": lambda size: lambda net, x: x + size / 10 * torch.randn_like(x),
    "no draw at all": lambda size: lambda net, x: x * (1 + size),
    "the odds of a branch": lambda odds: lambda net, x: -x if random.random() < odds else x,
    "numpy": lambda size: lambda net, x: x + size * np.random.normal(),
    "a generator that it holds": lambda size: lambda net, x: x + size * net.helpers["generator"].normal(),
    "the script's generator": lambda size: lambda net, x: x + size * SCRIPTS_GENERATOR.normal(),
    "noise drawn once": lambda size: lambda net, x: x + size * net.helpers["noise"],
    "a warm-up": lambda size: lambda net, x: x * min(1, size * net.calls),
    "only the gradient": lambda size: lambda net, x: x.detach() if size > 0.1 else x,
}


def run(folder, module, hparams=None, **flags):
    return train(tensors(4), "ERM", folder, hparams, model=module, steps=4, checkpoint_freq=2, **flags)


@pytest.fixture
def cut_short(monkeypatch):
    def begin(folder, module):
        record = _Loop._record
        with monkeypatch.context() as patched:
            patched.setattr(_Loop, "_record", lambda self: record(self) or signal.raise_signal(signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                run(folder, module)

    return begin


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_small_edit_is_refused_and_the_unchanged_module_is_not(tmp_path, cut_short, edit, is_finished):
    (run if is_finished else cut_short)(tmp_path, Net(edit(0.1)))
    before = (tmp_path / "last.pt").read_bytes()
    with pytest.raises(ValueError, match=REFUSAL):
        run(tmp_path, Net(edit(0.2)))
    assert (tmp_path / "last.pt").read_bytes() == before
    run(tmp_path, Net(edit(0.1)))


def test_prediction_takes_the_edited_module(tmp_path):
    trained, x = run(tmp_path, Net(dropout(0.1)), {"weight_average": True}), torch.randn(3, 4)
    before = contents(tmp_path)
    torch.testing.assert_close(load_run(tmp_path, model=Net(dropout(0.9)))(x), trained(x))
    with pytest.raises(ValueError, match=REFUSAL):
        run(tmp_path, Net(dropout(0.9)), {"weight_average": True})
    assert contents(tmp_path) == before


def test_a_module_that_is_random_in_eval_mode_is_compared_too(tmp_path):
    def built(rate):
        module = Net(always=dropout(rate))
        nn.init.zeros_(module.head.weight)  # So it seems not to be random until it has trained.
        return module

    run(tmp_path, built(0.1), {"lr": 0.1})
    for _ in range(3):
        run(tmp_path, built(0.1), {"lr": 0.1})
    with pytest.raises(ValueError, match=REFUSAL):
        run(tmp_path, built(0.2), {"lr": 0.1})


def test_images_are_probed_at_the_size_that_the_module_sees(tmp_path):
    class Pictures(nn.Conv2d):
        def forward(self, x):
            return super().forward(F.dropout(x, self.rate, self.training)).view(len(x), 2)

    module, flags = Pictures(3, 2, 4), {"hparams": {"image_size": 4}, "steps": 1}
    module.rate = 0.1
    train("ColoredDigits", "ERM", tmp_path, model=module, **flags)
    module.rate = 0.2
    with pytest.raises(ValueError, match=REFUSAL):
        train("ColoredDigits", "ERM", tmp_path, model=module, **flags)


def test_the_probe_leaves_a_runs_results_as_they_are(tmp_path, monkeypatch):
    module = Net(lambda net, x: F.dropout(x, 0.3) * min(1, net.calls / 3))
    run(tmp_path / "probed", module)
    monkeypatch.setattr(user_module, "training_answer", lambda *_: {})
    monkeypatch.setattr(user_module, "is_random_in_eval_mode", lambda *_: False)
    run(tmp_path / "plain", module)
    probed, plain = (torch.load(tmp_path / name / "last.pt")["model"] for name in ("probed", "plain"))
    del probed["network._extra_state"]["training"]
    torch.testing.assert_close(probed, plain, rtol=0, atol=0)


def test_the_probe_leaves_every_random_stream_as_it_is():
    def states():
        streams = [random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]]
        return [*streams, torch.get_rng_state().tolist(), SCRIPTS_GENERATOR.bit_generator.state]

    def noisy(net, x):
        return F.dropout(x) + random.random() + np.random.rand() + SCRIPTS_GENERATOR.random()

    network = UserNetwork(Net(noisy))
    before = states()
    assert training_answer(network, FORMS)
    assert states() == before


def test_checkpoints_never_call_the_module_in_training_mode(tmp_path):
    calls = []
    module = Net(lambda net, x: calls.append(1) or x)
    counts = []
    for frequency in (1, 8):
        train(tensors(4), "ERM", tmp_path / str(frequency), model=module, steps=8, checkpoint_freq=frequency)
        counts.append(len(calls))
    assert counts[1] == 2 * counts[0]


def test_a_run_that_has_no_such_answer_resumes_and_loads(tmp_path, cut_short, monkeypatch):
    module = Net(dropout(0.1))
    with monkeypatch.context() as patched:
        patched.setattr(user_module, "training_answer", lambda *_: {})
        cut_short(tmp_path / "broken", module)
        run(tmp_path / "finished", module)
    run(tmp_path / "broken", module)
    run(tmp_path / "finished", module)
    assert_same_run(tmp_path / "finished", tmp_path / "broken")


@pytest.mark.parametrize(
    "in_training",
    [
        lambda net, x: x + np.random.default_rng().normal(),
        lambda net, x: x if len(x) > training_probe.EXAMPLES else x.view(-1, 1000),
    ],
    ids=["it cannot be seeded", "it fails on the made-up batch"],
)
def test_a_module_without_a_repeatable_answer_is_never_refused(tmp_path, in_training):
    for _ in range(2):
        run(tmp_path, Net(in_training))


def test_answers_under_another_version_of_torch_are_not_compared(monkeypatch):
    saved, edited = training_answer(UserNetwork(Net(dropout(0.1))), FORMS), UserNetwork(Net(dropout(0.2)))
    monkeypatch.setattr(torch, "__version__", torch.__version__.partition("+")[0] + "+another_build")
    assert answers_differ(saved, training_answer(edited, FORMS))
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert not answers_differ(saved, training_answer(edited, FORMS))


def test_the_callers_autocast_does_not_change_the_answer():
    network = UserNetwork(Net(dropout(0.1)))
    with torch.autocast("cpu"):
        answer = training_answer(network, FORMS)
    torch.testing.assert_close(answer, training_answer(network, FORMS), rtol=0, atol=0)
