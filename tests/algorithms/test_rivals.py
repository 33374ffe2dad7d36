"""SWAD, MIRO and SAGM: against their authors' code where it is checked out, and against their formulas."""

import copy
import json
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from asgdro_plugin import ASGDRO, load_run
from asgdro_plugin.algorithms.erm import ERM
from asgdro_plugin.algorithms.methods.loss_valley import Window
from asgdro_plugin.algorithms.miro import MIRO
from asgdro_plugin.algorithms.swad import SWAD
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.stages import stage_names
from asgdro_plugin.training.state import Tally
from tests.hosts.domainbed.test_forks import checkout
from tests.models.support import PATCHES
from tests.support import assert_same_run, forked, load_data, read_records

TASK = Task((3, 16, 16), ("a", "b"), ("c",), None)
RESNET = {"backbone": "test_resnet", "pretrained": False, "batch_size": 4}


@pytest.mark.host
@pytest.mark.parametrize(("fork", "check"), [("SWAD", "swads"), ("MIRO", "miro"), ("SAGM", "sagm")])
def test_the_authors_code_reaches_the_same_weights(fork, check):
    assert (
        "Traceback"
        not in forked(Path(__file__).with_name("inside_rivals.py"), check, cwd=checkout(fork)).stderr
    )


@pytest.mark.parametrize("options", [{}, {"micro_batch": 3}, {"scaler": torch.amp.GradScaler("cpu")}])
def test_gradient_matching_follows_its_formula(options):
    torch.manual_seed(0)
    model, x, y = nn.Linear(3, 2), torch.randn(8, 3), torch.arange(8) % 2
    moved, theta = copy.deepcopy(model), nn.utils.parameters_to_vector(model.parameters()).detach()

    def gradient_at(weights):
        nn.utils.vector_to_parameters(weights, moved.parameters())
        return nn.utils.parameters_to_vector(
            torch.autograd.grad(F.cross_entropy(moved(x), y), moved.parameters())
        )

    first = gradient_at(theta)
    expected = theta - (first + gradient_at(theta + (0.5 / first.norm() - 0.2) * first)) / 2
    optimizer = torch.optim.SGD(model.parameters(), 1)
    robust = ASGDRO(model, optimizer, 1, rho=0.5, adaptive=False, gradient_matching=0.2, **options)
    robust.step(lambda x, y: F.cross_entropy(model(x), y, reduction="none"), x, y, groups=0 * y)
    torch.testing.assert_close(nn.utils.parameters_to_vector(model.parameters()), expected)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5, 4, 3, 2], [3]),
        ([9, 8, 7, 6, 2.1, 2, 2.1, 2.2, 2.1, 2.2, 2.1, 2.2], [5, 5, 6, 7, 8, 9, 10, 11]),
        ([9, 8, 7, 6, 5, 2, 2.1, 2.2, 9, 9, 9, 9, 9, 9, 1], [5, 6, 7]),
        ([9, 8, 7, 6, 5, 2, 2.1, 2.2, 9, 2, 9, 9], [5, 6, 7, 8, 9]),
    ],
)
def test_the_window(losses, expected):
    assert Window(3, 6, 0.3).stretches(losses, is_over=True) == expected


@pytest.fixture
def train(asgdro, tmp_path):
    def call(algorithm, name="run", status=0, dataset="DebugDigits", **hparams):
        flags = ["--dataset", dataset, "--algorithm", algorithm, "--steps", 9, "--checkpoint_freq", 2]
        hparams = json.dumps(
            {"score_training_data": False, **hparams} if dataset == "DebugDigits" else hparams
        )
        return asgdro(
            "train", *flags, "--hparams", hparams, "--output_dir", tmp_path / name, status=status
        ).err

    return call


@pytest.mark.parametrize("algorithm", ["SWAD", "ASGDRO_SWAD", "MIRO", "SAGM"])
def test_a_run_that_stops_between_checkpoints_resumes_exactly(train, algorithm, tmp_path, monkeypatch):
    hparams = (
        RESNET | {"resnet_dropout": 0.2} | ({"swad_converge": 2, "lr": 0.03} if "SWAD" in algorithm else {})
    )
    train(algorithm, "whole", **hparams)
    with monkeypatch.context() as patch:
        add, steps = Tally.add, iter(range(6, -1, -1))
        patch.setattr(Tally, "add", lambda *given: 1 / next(steps) and add(*given))
        patch.setattr("asgdro_plugin.training.fit.SECONDS_BETWEEN_CHECKPOINTS", 0)
        with pytest.raises(ZeroDivisionError):
            train(algorithm, **hparams)
    assert "resuming at step 6" in train(algorithm, **hparams)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_swad_scores_its_average_alone_with_statistics_of_its_own(train, tmp_path):
    assert "SWAD averages the weights of steps" in train("SWAD", **RESNET | {"batch_size": 64, "lr": 0.05})
    assert [record["step"] for record in read_records(tmp_path / "run")] == [8]
    backbone, split = load_run(tmp_path / "run").method.network[0].network, load_data("DebugDigits").train
    measured = backbone.conv1(split.source.load(split.rows)).mean((0, 2, 3))
    torch.testing.assert_close(
        backbone.bn1.running_mean, measured, atol=0.03 * measured.abs().max().item(), rtol=0
    )


def test_swad_leaves_frozen_statistics(train, tmp_path):
    train("SWAD", **RESNET, freeze_bn=True)
    assert (load_run(tmp_path / "run").method.network[0].network.bn1.running_var == 1).all()


@pytest.mark.parametrize(
    ("algorithm", "hparams", "message"),
    [
        ("SWAD", {"weight_average": True}, "keeps its own average"),
        ("SWAD", {"swad_tolerance": 3}, "above swad_converge"),
        ("MIRO", {"trainable_blocks": 0}, "whole network"),
        ("MIRO", {}, "this network has none"),
        ("ASGDRO_SWAD", {"sharpness_start": 0.5}, "must be 0"),
        ("SAGM", {"perturbation": "momentum"}, '"shared"'),
    ],
)
def test_refusals(train, algorithm, hparams, message):
    assert message in train(algorithm, status=2, **hparams)


def test_a_review_sees_no_augmentation(asgdro, tiny_pacs, tmp_path, monkeypatch):
    losses = []
    monkeypatch.setattr(
        SWAD, "review", lambda _, method, data, outputs_of: losses.append(outputs_of("env1_out"))
    )
    monkeypatch.setattr(SWAD, "stages", ERM.stages)
    hparams = json.dumps({"backbone": "small_cnn", "image_size": 8, "lr": 0, "batch_size": 2})
    flags = ["--dataset", "PACS", "--data_dir", tiny_pacs, "--algorithm", "SWAD", "--steps", 1]
    asgdro("train", *flags, "--hparams", hparams, "--output_dir", tmp_path / "run")
    plain = load_data("PACS", json.loads(hparams) | {"data_augmentation": False}, data_dir=tiny_pacs)
    expected = load_run(tmp_path / "run").method.outputs_for(plain.evaluation["env1_out"])
    torch.testing.assert_close(losses, [expected])


def test_miros_variances_are_by_channel_and_an_analysis_sees_no_oracle():
    task = Task((3, 224, 224), ("a", "b"), ("c",), None)
    method = MIRO(backbone="swin_tiny_patch4_window7_224", pretrained=False).build(task)
    assert [each.shape for each in method.oracle.raw_variances] == [(96,), (192,), (384,), (768,)]
    assert not [name for name, _ in method.as_evaluated().named_modules() if "oracle" in name]


def test_a_review_sees_validation_data_alone_and_no_host_runs_one(train, plugin):
    plugin(
        "from asgdro_plugin.plugins import ERM, register_algorithm\n"
        "@register_algorithm\n"
        "class Peeking(ERM):\n"
        "    def review(self, method, data, outputs_of):\n"
        "        outputs_of('env0_out')\n"
    )
    assert "no validation split" in train("Peeking", status=2)
    with pytest.raises(UserError, match="reads validation data"):
        SWAD.check_runs_in("DomainBed")


def test_miro_starts_at_no_distance_and_holds_the_features_back():
    x, y, distances = torch.randn(8, 3, 16, 16), torch.arange(8) % 2, []
    for weight in (0, 100):
        torch.manual_seed(0)
        method = MIRO(backbone="small_cnn", pretrained=False, miro_lambda=weight, miro_lr_factor=0).build(
            TASK
        )
        start = method.network[0](x).detach()
        assert method.oracle(method.network, x)[1].tolist() == pytest.approx(
            [3 * -2.302585 / 2] * 8, abs=1e-4
        )
        for _ in range(20):
            method.update(x, y, 0 * y)
        distances.append((method.network[0](x) - start).norm())
    assert distances[1] < distances[0] / 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test_resnet", "maxpool layer1 layer2 layer3 layer4"),
        ("test_convnext", "stages.0 stages.1 stages.2 stages.3"),
        ("test_vit", "blocks.0 blocks.2 blocks.3 blocks.5"),
        ("transformers", "encoder.layer.0 encoder.layer.1"),
    ],
)
def test_a_networks_stages(name, expected):
    config = transformers.Dinov2Config(**PATCHES | {"num_hidden_layers": 2})
    backbone = transformers.Dinov2Model(config) if name == "transformers" else timm.create_model(name)
    network = nn.Sequential(backbone, nn.Linear(1, 1))
    assert stage_names(network, network[1]) == [f"0.{stage}" for stage in expected.split()]
