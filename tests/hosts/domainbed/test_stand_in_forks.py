"""The ways in which forks differ from DomainBed, on a stand-in that needs no checkout."""

import sys
import textwrap
from argparse import Namespace
from copy import deepcopy
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.hook import register_for

SHAPE = (3, 224, 224)
SOURCES = {
    "algorithms/__init__": "from .base import *",
    "algorithms/base": """
        import torch
        from domainbed import networks
        class Algorithm(torch.nn.Module):
            def __init__(self, input_shape, num_classes, num_domains, hparams):
                super().__init__()
                self.hparams = hparams
            def update(self, x, y, **kwargs): raise NotImplementedError
            def new_optimizer(self, parameters):
                kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[self.hparams.optimizer.lower()]
                return kind(parameters, lr=self.hparams.lr)
        class ERM(Algorithm): pass
        class LISA(Algorithm): pass
    """,
    "networks/__init__": "from .own import *",
    "networks/own": """
        from torch import nn
        class ResNet(nn.Sequential):
            n_outputs = 8
            def __init__(self, hparams):
                pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
                super().__init__(nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), *pooling)
                self.hparams, self.has_weights = hparams, hparams.pretrained
                self[1].train(not hparams.freeze_resnet_bn)
        def Featurizer(input_shape, hparams): return ResNet(hparams)
    """,
    "datasets/__init__": """
        from types import SimpleNamespace
        from domainbed.datasets import datasets
        def get_dataset(test_envs, args, hparams, algorithm_class=None):
            dataset = vars(datasets)[args.dataset](None)
            splits = [(SimpleNamespace(transforms={"x": None}), None) for _ in dataset.datasets]
            return dataset, splits, splits
    """,
    "datasets/datasets": "DATASETS = []\nclass MultipleDomainDataset: pass",
    "hparams_registry": """
        def _hparams(algorithm, dataset, random_state):
            values = dict(lr=0.1, optimizer="adam", pretrained=True, freeze_resnet_bn=True, feat_layers=1)
            return {name: (value, value) for name, value in values.items()}
    """,
    "trainer": """
        import numpy as np
        from domainbed.datasets import get_dataset
        def train(hparams):
            print(hparams.feat_layers, hparams["swad"])
            return hparams.get("adaptive"), getattr(hparams, "precision")
    """,
    "lib/fast_data_loader": """
        class InfiniteDataLoader:
            def __init__(self, dataset, weights, batch_size): self.replaces = bool(weights)
    """,
}


class Config:
    """As sconf's, it is no Mapping and is also read by attribute."""

    def __init__(self, values):
        vars(self).update(values)

    def __getattr__(self, name):
        return {"keys": vars(self).keys, "get": vars(self).get}[name]

    def __getitem__(self, name):
        return vars(self)[name]

    def __setitem__(self, name, value):
        vars(self)[name] = value

    def __contains__(self, name):
        return name in vars(self)

    def __deepcopy__(self, memo):
        return Config(vars(self))


def forget_host():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "domainbed"}


@pytest.fixture
def fork(tmp_path, monkeypatch):
    for name, source in {"__init__": "", **SOURCES}.items():
        (file := tmp_path / "domainbed" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(source))
    real = forget_host()
    monkeypatch.syspath_prepend(tmp_path)
    register_for("domainbed")
    warn_once.cache_clear()

    def module(name):
        return import_module(f"domainbed.{name}")

    def config(name="ERM", **given):
        table = module("hparams_registry")._hparams(name, "PACS", 0)
        return Config({name: default for name, (default, _) in table.items()} | given)

    def build(name="ASGDRO", **given):
        torch.manual_seed(0)
        return getattr(module("algorithms"), name)(SHAPE, 2, 2, config(name, **given))

    yield SimpleNamespace(module=module, config=config, build=build, root=tmp_path / "domainbed")
    forget_host()
    sys.modules.update(real)


def batch():
    x = torch.randn(2, 4, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    return {"x": list(x), "y": [torch.tensor([0, 1, 0, 1]), torch.ones(4).long()], "step": 0}


def test_two_lists_give_each_domain_its_own_loss(fork, capsys):
    algorithm = fork.build(rho=0, groupdro_eta=1)
    pairs = zip(batch()["x"], batch()["y"], strict=True)
    losses = torch.stack([torch.nn.functional.cross_entropy(algorithm.predict(x), y) for x, y in pairs])
    values = algorithm.update(**batch())
    assert [values["q0"], values["q1"]] == pytest.approx(losses.softmax(0).tolist())
    assert deepcopy(algorithm).update(**batch()) == algorithm.update(**batch())
    assert capsys.readouterr().err == ""


def test_a_plugin_gets_the_forks_contract_too(fork, plugin):
    plugin("from asgdro_plugin.plugins import *\n@register_algorithm\nclass Mine(ASGDRO): pass")
    assert fork.build("Mine").update(**batch()) == fork.build().update(**batch())


@pytest.mark.parametrize(("given", "momentum"), [({}, 0), ({"momentum": 0.5}, 0.5)])
def test_the_optimiser_is_the_forks(fork, given, momentum):
    optimizer = fork.build(optimizer="SGD", **given).optimizer
    assert (type(optimizer), optimizer.param_groups[0]["momentum"]) == (torch.optim.SGD, momentum)


@pytest.mark.parametrize("pretrained", [True, False])
def test_a_fork_that_reads_pretrained_keeps_its_network(fork, pretrained):
    networks = fork.module("networks")
    assert networks.Featurizer(SHAPE, fork.config(pretrained=pretrained)).has_weights == pretrained


@pytest.mark.parametrize("frozen", [True, False])
def test_a_backbone_obeys_the_forks_switches(fork, frozen):
    given = {"backbone": "test_resnet", "image_size": 32, "pretrained": False, "freeze_resnet_bn": frozen}
    layer = fork.module("networks").Featurizer(SHAPE, fork.config(**given)).network.bn1
    assert (layer.training, bool((layer.weight == 1).all())) == (not frozen, True)


def test_the_forks_own_network_can_be_frozen_and_get_a_deeper_head(fork):
    algorithm = fork.build(trainable_blocks=0, nonlinear_classifier=True)
    assert [tuple(p.shape) for p in algorithm.parameters()][::2] == [(4, 8), (2, 4), (2, 2)]


def test_a_name_that_the_fork_reads_outside_its_networks_is_its_own(fork, capsys):
    (fork.root / "datasets" / "crops.py").write_text("def size(hparams): return hparams.image_size")
    assert not fork.build(image_size="large").featurizer._forward_pre_hooks
    assert "This fork reads image_size itself" in capsys.readouterr().err


def test_a_script_that_logs_a_name_does_not_take_it(fork):
    (fork.root / "scripts").mkdir()
    (fork.root / "scripts" / "log.py").write_text("print(hparams['image_size'])")
    assert fork.build(image_size=8).featurizer._forward_pre_hooks


def test_a_namesake_of_a_step_setting_is_never_taken_in_silence(fork, capsys):
    settings = fork.build(adaptive=False, precision=32).method.settings
    assert (settings.adaptive, settings.precision) == (False, "fp32")
    taken, left = capsys.readouterr().err.splitlines()
    assert ("its own adaptive" in taken, "leaves precision, 32" in left) == (True, True)


def test_a_network_built_without_featurizer_says_what_it_ignores(fork, capsys):
    fork.module("networks").Featurizer(SHAPE, fork.config(image_size=8))
    assert capsys.readouterr().err == ""
    fork.module("networks").ResNet(fork.config(backbone="resnet18"))
    assert "ignores backbone" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"freeze_bn": False}, "ignores freeze_bn"),
        ({"resnet18": True}, "ignores resnet18"),
        ({"resnet50_augmix": True}, "ignores resnet50_augmix"),
        ({"weight_average": True, "swad": "LossValley"}, "SWAD cannot follow"),
        ({"rh0": 1}, "Did you mean 'rho'"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(fork, given, message):
    with pytest.raises(UserError, match=message):
        fork.build(**given)


def test_data_sets_get_the_hyperparameters_and_the_forks_class_its_warning(fork, capsys):
    fork.module("algorithms")
    args, hparams = (
        Namespace(dataset="DebugDigits", algorithm="LISA"),
        fork.config(num_workers=3, lisa_alpha=1),
    )
    dataset, in_splits, _ = fork.module("datasets").get_dataset([0], args, hparams)
    split, _ = in_splits[1]
    assert (dataset.N_WORKERS, split.underlying_dataset, split.transforms["x"](7)) == (
        3,
        dataset.datasets[1],
        7,
    )
    assert "LISA ignores the hyperparameter 'lisa_alpha'" in capsys.readouterr().err


def test_our_names_become_flags_only_when_given(fork, monkeypatch):
    monkeypatch.setitem(sys.modules, "sconf", sys)
    plain = {name: set(fork.config(name).keys()) for name in ("ERM", "ASGDRO")}
    monkeypatch.setattr(
        sys, "argv", ["train_all.py", "--backbone", "x", "--micro_batch", "2", "--precision", "1"]
    )
    added = [fork.config(name).keys() - names for name, names in plain.items()]
    assert added == [{"backbone"}, {"backbone", "micro_batch"}]


def test_registering_late_reaches_the_trainer(fork, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [each for each in sys.meta_path if not hasattr(each, "watched")])
    trainer = fork.module("trainer")
    register_for("domainbed")
    assert (
        trainer.get_dataset([0], Namespace(dataset="DebugDigits"), fork.config(num_workers=3))[0].N_WORKERS
        == 3
    )


def test_repairs_stay_inside_the_fork(fork):
    assert fork.module("lib.fast_data_loader").InfiniteDataLoader([1, 2], None, 8).replaces
    np = fork.module("trainer").np
    assert np.full(2, 3.5, dtype=np.int).tolist() == [3, 3]
    assert "int" not in vars(sys.modules["numpy"])
