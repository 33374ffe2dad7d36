"""A method of two stages, from a plugin."""

import json

import pytest
import torch

from tests.support import assert_same_run, forked

TWO_STAGES = """
import os, signal
import numpy as np, torch
from asgdro_plugin.plugins import *

@register_algorithm
class TwoStages(GroupDRO):
    switch: int = hparam(4, "The second stage's first step")
    overrun: int = hparam(0, "How far the stages miss the run's end")

    def build(self, task, host=None):
        method = super().build(task, host)
        method.register_buffer("history", torch.zeros(10, 3))
        method.register_buffer("endings", torch.zeros(()))
        return method

    def learn(self, method, inputs, targets, groups):
        step = int(method.history[:, 1].count_nonzero())
        if step == int(os.environ.get("KILLED_AT", -1)):
            os.kill(os.getpid(), signal.SIGKILL)
        rate = method.optimizer.param_groups[0]["lr"]
        method.history[step] = torch.tensor([rate, len(groups), groups.sum()])
        return super().learn(method, inputs, targets, groups)

    def stages(self, method, data, schedule, seed):
        yield Stage(self.switch, self.build_sampler(data, seed), 0.01)
        with torch.no_grad():
            outputs = method(data.train.source.load(data.train.rows))
        hardest = self.losses(method, outputs, data.train.targets).argsort()[-50:].numpy()
        last_rate = method.optimizer.param_groups[0]["lr"]
        method.network[0].requires_grad_(False)
        method.network[1].reset_parameters()
        method.optimizer = torch.optim.SGD(method.network[1].parameters(), lr=1, momentum=0.9)
        sampler = lambda step: np.random.default_rng([seed, step]).choice(hardest, 5)
        yield Stage(schedule.steps + self.overrun, sampler, lambda step: 100 * last_rate / step)
        method.endings += 1
"""


@pytest.fixture
def train(plugin, tmp_path):
    plugin(TWO_STAGES)

    def call(folder, killed_at=-1, **hparams):
        flags = [
            "--dataset",
            "ColoredDigits",
            "--algorithm",
            "TwoStages",
            "--steps",
            10,
            "--checkpoint_freq",
            3,
        ]
        flags += [
            "--hparams",
            json.dumps({"resnet_dropout": 0.5, **hparams}),
            "--output_dir",
            tmp_path / folder,
        ]
        return forked("-m", "asgdro_plugin", "train", *flags, check=False, KILLED_AT=killed_at)

    return call


def test_each_stage_has_its_own_sampler_rates_and_trained_part(train, tmp_path):
    train("run")
    last, first_stage = (
        (saved := torch.load(tmp_path / "run" / "last.pt"))["model"],
        saved["stage_ends"][0]["model"],
    )
    assert last["history"][:, 0].tolist() == pytest.approx([0.01] * 4 + [1 / step for step in range(4, 10)])
    assert (last["history"][:, 1].tolist(), last["endings"]) == ([64] * 4 + [5] * 6, 1)
    changed = {
        key for key in last if key.startswith("network.") and not torch.equal(last[key], first_stage[key])
    }
    assert changed == {"network.1.weight", "network.1.bias"}


def test_a_run_killed_in_either_stage_or_between_them_resumes_exactly(train, tmp_path):
    train("whole")
    for killed_at, resumed_at in [(2, 1), (5, 4), (8, 7)]:
        assert train(str(killed_at), killed_at).returncode == -9
        assert f"resuming at step {resumed_at}" in train(str(killed_at)).stderr
        assert_same_run(tmp_path / str(killed_at), tmp_path / "whole")
    (tmp_path / "8" / "done").unlink()  # What follows training is not done twice.
    assert "resuming at step 10" in train("8").stderr
    assert_same_run(tmp_path / "8", tmp_path / "whole")


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"overrun": 1}, "do not end at step 10"),
        ({"overrun": -1}, "do not end"),
        ({"switch": 10}, "comes after"),
    ],
)
def test_stages_that_do_not_fill_the_run_are_refused(train, tmp_path, hparams, message):
    finished = train("run", **hparams)
    assert (finished.returncode, message in finished.stderr, (tmp_path / "run" / "done").exists()) == (
        2,
        True,
        False,
    )
