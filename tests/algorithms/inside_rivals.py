"""Comparisons that run in the root of the checkout of a method's authors. The first argument names one."""

import json
import random
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.nn.functional as F
from sconf import Config

from asgdro_plugin.algorithms.methods.loss_valley import LossValley, Window
from asgdro_plugin.algorithms.miro import MIRO
from asgdro_plugin.algorithms.sagm import SAGM
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.grouped import Role, Task
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.training.fit import fit
from asgdro_plugin.training.processes import Processes
from asgdro_plugin.training.state import FitState

sys.path[0] = str(Path.cwd())
sys.modules.setdefault("clip", ModuleType("clip"))  # MIRO imports it, for backbones that no test uses.
torch.nn.Module.cuda = lambda module: module

from domainbed import algorithms, hparams_registry, swad  # noqa: E402
from domainbed.lib import swa_utils  # noqa: E402

TASK = Task((3, 32, 32), ("a", "b"), ("c", "d"), None, groups_are_domains=True)
QUIET = SimpleNamespace(logger=SimpleNamespace(error=print))


def theirs(name, shape=(3, 224, 224), classes=2, **given):
    defaults = hparams_registry.default_hparams(name, "PACS")
    hparams = Config("config.yaml", {"pretrained": False, **given}, default=defaults)
    return algorithms.get_algorithm_class(name)(shape, classes, 2, hparams)


def assert_same_steps(ours, authors):
    ours.network.load_state_dict(authors.network.state_dict())
    start = ours.network[1].weight.detach().double()
    for model in (ours, authors):
        model.double().train()
    for _ in range(2):
        x, y = torch.randn(2, 4, 3, 32, 32).double(), torch.randint(2, (2, 4))
        authors.update(list(x), list(y))
        ours.update(x.flatten(0, 1), y.flatten(), torch.arange(8) // 4)
    assert not torch.allclose(ours.network[1].weight, start, atol=1e-4)
    torch.testing.assert_close(
        *(list(each.network.parameters()) for each in (ours, authors)), atol=1e-6, rtol=0
    )


def sagm():
    shared = {
        "backbone": "test_resnet",
        "pretrained": False,
        "freeze_bn": False,
        "lr": 1e-3,
        "weight_decay": 0.1,
    }
    ours = SAGM(**shared, rho=0.05, adaptive=False, sagm_alpha=0.01).build(TASK)
    authors = theirs("SAGM_DG", alpha=0.01, **shared)
    assert_same_steps(ours, authors)
    torch.testing.assert_close(
        ours.network[0].network.bn1.running_var, authors.featurizer.network.bn1.running_var
    )


def miro():
    shared = {"pretrained": False, "freeze_bn": True, "lr": 1e-4, "weight_decay": 0.1}
    ours = MIRO(**shared, backbone="resnet50", miro_lambda=0.5).build(TASK)
    authors = theirs("MIRO", model="resnet50", ld=0.5, **shared)
    ours.oracle.pretrained[0].load_state_dict(authors.pre_featurizer.state_dict(), strict=False)
    assert_same_steps(ours, authors)
    variances = [encoder.b[0] for encoder in authors.var_encoders]
    torch.testing.assert_close(list(ours.oracle.raw_variances), variances, atol=1e-6, rtol=0)


def swad_windows():
    """A stretch's weights are a unit vector, so the average shows how often each counted."""
    generator = random.Random(0)
    for _ in range(100):
        converge, count = generator.randint(1, 4), generator.randint(1, 20)
        window = Window(converge, converge + generator.randint(1, 4), generator.choice([0, 0.1, 0.3]))
        ours, authors = LossValley(window), swad.LossValley(QUIET, *window)
        network, bottom = torch.nn.Linear(count, 1, bias=False), generator.randrange(count)
        for step in range(count):
            network.weight.data = torch.eye(count)[[step]]
            loss = 1 + abs(step - bottom) / 5 + generator.random() / 2
            ours.follow(network)
            ours.end_stretch(step, loss)
            (stretch := swa_utils.AveragedModel(network)).update_parameters(network, step=step)
            authors.update_and_evaluate(stretch, None, loss, None)
        ours.settle(network)
        torch.testing.assert_close(network.weight, authors.get_final_model().module.weight)


def swad_run(name, base):
    shared = {"lr": 0.01, "backbone": "small_cnn", "batch_size": 8, "fast_paths": False}
    flags = {"dataset": "DebugDigits", "algorithm": name, "steps": 31, "checkpoint_freq": 3}
    checked = plan(Job(**flags, output_dir="", hparams=json.dumps({**shared, "swad_converge": 2})))
    data, authors = checked.load(), theirs(base, (3, 28, 28), 10, **shared, weight_decay=0.0)
    ours = checked.build(data)
    ours.network.load_state_dict(authors.network.state_dict())
    fit(FitState(checked.algorithm, ours, data, checked.schedule(data), 0, Processes(torch.device("cpu"))))

    sampler, valley = checked.algorithm.build_sampler(data, 0), swad.LossValley(QUIET, 2, 6, 0.3)
    stretch = swa_utils.AveragedModel(authors)
    for step in range(31):
        batch = data.train.at(sampler(step))
        authors.update(list(batch.source.load(batch.rows).chunk(2)), list(batch.targets.chunk(2)))
        stretch.update_parameters(authors, step=step)
        if step % 3 == 0:
            splits = data.with_role(Role.VALIDATION).values()
            losses = [F.cross_entropy(authors.predict(s.source.load(s.rows)), s.targets) for s in splits]
            valley.update_and_evaluate(stretch, None, sum(losses).item() / 2, None)
            stretch = swa_utils.AveragedModel(authors)
    expected = valley.get_final_model().module.network.state_dict()
    torch.testing.assert_close(ours.network.state_dict(), expected, atol=1e-3, rtol=0)
    assert not torch.allclose(expected["1.weight"], authors.network[1].weight, atol=1e-3)


def swads():
    swad_windows()
    swad_run("SWAD", "ERM")
    swad_run("ASGDRO_SWAD", "ASGDRO")


torch.manual_seed(0)
globals()[sys.argv[1]]()
