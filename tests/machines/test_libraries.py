"""What PyTorch and the Hub's clients do only on a GPU, or on Windows."""

import copy
import multiprocessing
import os
from operator import attrgetter
from pathlib import PureWindowsPath

import pytest
import torch
from torch import nn
from torch._dynamo import exc

from asgdro_plugin.algorithms.methods.precision import in_precision
from asgdro_plugin.analysis import grad_cam, top_eigenvalues
from asgdro_plugin.data.inputs import texts
from asgdro_plugin.errors import UserError
from asgdro_plugin.models import fast_paths, hub
from asgdro_plugin.models.clip import weights
from asgdro_plugin.models.encoders.encoder import Encoder, Loaded
from asgdro_plugin.models.encoders.probes import Samples
from asgdro_plugin.models.networks import frozen_on
from asgdro_plugin.models.options import ClipModel, Network
from tests.algorithms.test_speed import TASK, build, train


def test_transformers_asks_for_no_kernels(text_model, monkeypatch):
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    asked, before = [], dict(os.environ)
    monkeypatch.setattr(
        "transformers.modeling_utils.kernelize", lambda *_, **__: asked.append(1), raising=False
    )
    model = Encoder.of(Network(backbone=str(text_model)), None).load().module
    model.eval().train()  # On a GPU each change of mode would fetch them.
    assert (asked, dict(os.environ)) == ([], before)


class OnWindows(PureWindowsPath):
    """On a disk that holds nothing."""

    def expanduser(self):
        return self

    def is_file(self):
        return False

    is_dir = exists = is_file


LOADERS = {
    "text": lambda name: Encoder.of(Network(backbone=name), None).load_with_its_own_head(2),
    "frozen text": lambda name: Encoder.of(Network(backbone=name, trainable_blocks=0), None).load(),
    "tokenizer": lambda name: texts.Texts(backbone=name).tokenizer.loaded,
    "images": lambda name: Encoder.of(Network(backbone=name), (3, 8, 8)).load(),
    "clip": lambda name: weights.load_open_clip(ClipModel(clip_backbone=name)),
}


@pytest.fixture
def windows(monkeypatch):
    """Each client fails with the name that it was given."""

    def refuse(name, *_, **__):
        raise LookupError(f"asked for {name.removeprefix('hf-hub:')}")

    for module in (hub, weights):
        monkeypatch.setattr(module, "Path", OnWindows, raising=False)
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", lambda _, name, **__: refuse(name))


@pytest.mark.parametrize("loader", LOADERS)
def test_a_hub_name_keeps_its_slash_on_windows(windows, loader):
    with pytest.raises(UserError, match="asked for someone/model"):
        LOADERS[loader]("someone/model")


@pytest.mark.parametrize("loader", ["images", "clip"])
@pytest.mark.parametrize("name", ["C:/model", r"models\mine"])
def test_a_missing_folder_on_windows_is_no_hub_name(windows, loader, name):
    with pytest.raises(UserError, match="nothing is there"):
        LOADERS[loader](name)


class OnTwoGpus(nn.DataParallel):
    """DataParallel's own ``forward``, with the CPU for both devices."""

    def __init__(self, module):
        nn.Module.__init__(self)
        self.module, self.device_ids, self.output_device = module, [0, 1], 0
        self.src_device_obj = torch.device("cpu")

    def scatter(self, inputs, kwargs, device_ids):
        parts = inputs[0].chunk(len(device_ids))
        return [(part,) for part in parts], [{}] * len(parts)

    def replicate(self, module, device_ids):
        replica = copy.copy(module)
        replica._modules = {name: self.replicate(part, [0])[0] for name, part in module._modules.items()}
        return [replica] * len(device_ids)

    def parallel_apply(self, replicas, inputs, kwargs):
        return [replica(*part) for replica, part in zip(replicas, inputs, strict=True)]

    def gather(self, outputs, output_device):
        return torch.cat(outputs)


def cnn():
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(392, 2))


def test_a_data_parallel_network_trains_as_without_fast_paths():
    fast, plain = (build(lambda: OnTwoGpus(cnn()), optimizer="sgd", fast_paths=on) for on in (True, False))
    assert train(fast) == pytest.approx(train(plain), abs=1e-6)


def test_a_data_parallel_network_is_mapped_as_the_plain_one_and_not_frozen():
    torch.manual_seed(0)
    model, images = OnTwoGpus(cnn()), torch.randn(2, *TASK.input_shape)
    torch.testing.assert_close(grad_cam(model, images, [0, 1]), grad_cam(model.module, images, [0, 1]))
    assert model.device_ids == [0, 1]
    with pytest.raises(UserError, match="inside DataParallel"):
        frozen_on(Loaded(model, 2, Samples.of_images(TASK.input_shape)), "It", Network(trainable_blocks=1))


@pytest.mark.parametrize("is_in_backward", [False, True])
def test_a_missing_triton_is_named(monkeypatch, is_in_backward):
    def fail(*_):
        if torch.__version__ < "2.7":
            raise exc.BackendCompilerFailed(fail, RuntimeError("Cannot find a working triton installation"))
        raise torch._inductor.exc.TritonMissing(None)

    def compiled(network, inputs):
        outputs = network(inputs) if is_in_backward else fail()
        outputs.register_hook(fail)
        return outputs

    monkeypatch.setattr(fast_paths, "_compiled", lambda: compiled)
    with pytest.raises(UserError, match=r"working triton.*switch compile off"):
        train(build(cnn, compile=True))


@pytest.mark.filterwarnings("ignore:.*Disabling")
@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_half_precision_is_refused_where_autocast_would_do_nothing(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="cannot compute in fp16"):
        in_precision(torch.sin, "fp16", torch.device(device))


def switches():
    """Both of PyTorch's ways to say how float32 is multiplied. It refuses to read those that disagree."""
    names = ["cudnn.allow_tf32", "cuda.matmul.allow_tf32"]
    names += [f"{name}.fp32_precision" for name in ("cudnn.conv", "cuda.matmul", "mkldnn.matmul")]
    found = []
    for name in names:
        try:
            found.append(attrgetter(name)(torch.backends))
        except (AttributeError, RuntimeError):
            found.append(None)
    return found


def measure_under(setting):
    exec(setting)
    model, before, seen = nn.Linear(2, 1), switches(), []
    top_eigenvalues(model, lambda x: seen.append(switches()) or model(x)[:, 0] ** 2, [(torch.ones(1, 2),)])
    assert {(*each[:2], *{*each[2:]} - {None, "ieee"}) for each in seen} == {(False, False)}
    assert switches() == before


@pytest.mark.parametrize(
    "setting",
    [
        "",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.allow_tf32 = False",
    ],
)
def test_the_hessian_switches_tf32_off_and_back(setting):
    with multiprocessing.get_context("fork").Pool(1) as process:  # Some settings cannot be taken back.
        process.apply(measure_under, [setting])


def test_the_hessian_ignores_autocast_and_warns_of_half_weights():
    torch.manual_seed(0)
    model, x = nn.Linear(5, 1, bias=False), torch.randn(9, 5)
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = top_eigenvalues(model, lambda x: model(x)[:, 0] ** 2, [(x,)], k=1)
    assert found == pytest.approx(torch.linalg.eigvalsh(2 * x.T @ x / 9)[-1].item(), rel=1e-5)
    with pytest.warns(RuntimeWarning, match="bfloat16"):
        top_eigenvalues(model.bfloat16(), lambda x: model(x)[:, 0] ** 2, [(x.bfloat16(),)])
