import copy
import gc

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset

from asgdro_plugin.analysis import top_eigenvalues
from asgdro_plugin.analysis.hessian import MeanLoss
from asgdro_plugin.errors import UserError
from tests.core.toy import cross_entropy_of

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def dense_eigenvalues(model, x, y):
    """Of the whole matrix, in float64 and eval mode, by another route."""
    model = copy.deepcopy(model).double().eval()
    trained = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}

    def loss(flat):
        pieces = flat.split([p.numel() for p in trained.values()])
        values = {name: piece.view(p.shape) for (name, p), piece in zip(trained.items(), pieces, strict=True)}
        return F.cross_entropy(torch.func.functional_call(model, values, x.double()), y)

    with sdpa_kernel(SDPBackend.MATH):
        matrix = torch.autograd.functional.hessian(loss, torch.cat([p.flatten() for p in trained.values()]))
    return torch.linalg.eigvalsh(matrix).flip(0).tolist()


def of_diagonal(diagonal, dtype=torch.float32, **options):
    model = nn.ParameterList([torch.ones(len(diagonal), dtype=dtype)])
    curvature = torch.tensor(diagonal, dtype=dtype)
    return top_eigenvalues(
        model, lambda x: (curvature * model[0] ** 2).sum() / 2 * x, [(torch.ones(3),)], **options
    )


def attention(kind):
    if kind == "timm":
        model = timm.models.VisionTransformer(
            4, 2, num_classes=3, embed_dim=4, depth=2, num_heads=2, mlp_ratio=1
        )
        for parameter in model.parameters():
            nn.init.normal_(parameter, std=0.5)
        model.blocks[1].requires_grad_(False)
        model.patch_embed.requires_grad_(False)
        return model, torch.randn(10, 3, 4, 4)
    layers = [nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).requires_grad_(i == 1) for i in range(3)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 3)), torch.randn(10, 3, 4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["timm", "torch"])
def test_a_partly_frozen_attention_model_matches_the_dense_hessian(kind, device):
    torch.manual_seed(0)
    (model, x), y = attention(kind), torch.arange(10) % 3
    expected = dense_eigenvalues(model, x, y)[:3]
    model, x, y = model.to(device), x.to(device), y.to(device)
    found = top_eigenvalues(model, cross_entropy_of(model), [(x[:7], y[:7]), (x[7:], y[7:])], k=3)
    assert found == pytest.approx(expected, rel=0.005)
    assert {type(value) for value in found} == {float}


@pytest.mark.parametrize("padding", [0, 100])
def test_largest_is_not_largest_in_magnitude(padding):
    diagonal = [3, 1, -5, *[0.1] * padding]
    assert of_diagonal(diagonal) == pytest.approx([3, 1], rel=1e-3)
    assert of_diagonal(diagonal, by_magnitude=True) == pytest.approx([-5, 3], rel=1e-3)


@pytest.mark.parametrize(
    "diagonal",
    [
        [3, 3, 3, *np.linspace(0, 1, 60)],
        [3, *[0] * 60],
        [0] * 60,
        [3, -1, *np.linspace(-5, -2, 60)],
        [0, 0, *[-4] * 60],
        [2] * 60,
        [3e-9, 2e-9, *np.linspace(0, 1e-9, 60)],
        [1e4, 1, *np.linspace(-0.5, 0.5, 60)],
    ],
    ids=["repeated", "rank one", "flat", "negative", "zero on top", "identity", "tiny", "lopsided"],
)
def test_awkward_spectra(diagonal):
    expected = sorted(diagonal, reverse=True)[:3]
    assert of_diagonal(diagonal, k=3) == pytest.approx(expected, rel=0.01, abs=1e-6 * max(map(abs, diagonal)))


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-6, 6), min_size=4, max_size=50), st.booleans())
def test_any_spectrum(diagonal, by_magnitude):
    found = of_diagonal([float(d) for d in diagonal], k=3, by_magnitude=by_magnitude)
    key = abs if by_magnitude else float
    assert list(map(key, found)) == pytest.approx(sorted(map(key, diagonal), reverse=True)[:3], abs=0.01)


def noisy_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 2))
    x, y = torch.randn(24, 3), torch.arange(24) % 2
    F.cross_entropy(model(x), y).backward()
    return model, x, y


def test_the_same_twice_and_the_model_is_as_before():
    model, x, y = noisy_model()
    model[3].eval()
    model.register_buffer("calls", torch.zeros(()))
    model.register_forward_hook(lambda module, *_: module.calls.add_(1).sum().item() and None)

    def state():
        modes = [[layer.training, len(layer._forward_hooks)] for layer in model.modules()]
        return copy.deepcopy(
            [model.state_dict(), [p.grad for p in model.parameters()], modes, torch.get_rng_state()]
        )

    before, loader = state(), DataLoader(TensorDataset(x, y), batch_size=5, shuffle=True)
    with torch.inference_mode():
        first, second = (top_eigenvalues(model, cross_entropy_of(model), loader) for _ in range(2))
    assert first == second == pytest.approx(dense_eigenvalues(model, x, y)[:2], rel=0.005)
    mean = MeanLoss(model, cross_entropy_of(model), loader)
    torch.testing.assert_close(state(), before, atol=0, rtol=0)
    loss = F.cross_entropy(model.eval()(x), y)
    norm = nn.utils.parameters_to_vector(torch.autograd.grad(loss, model.parameters())).norm()
    assert (mean.examples, mean.value, mean.gradient_norm) == pytest.approx(
        (24, loss.item(), norm.item()), rel=1e-5
    )


def test_memory_does_not_grow_with_the_batches():
    class Counted:
        alive = most = 0

        def __init__(self, tensor):
            self.tensor = tensor.detach()
            Counted.alive += 1
            Counted.most = max(Counted.most, Counted.alive)

        def __del__(self):
            Counted.alive -= 1

    def most_saved_tensors(batches):
        gc.collect()
        Counted.most = 0
        with torch.autograd.graph.saved_tensors_hooks(Counted, lambda counted: counted.tensor):
            top_eigenvalues(model, cross_entropy_of(model), [(x, y)] * batches, k=1)
        return Counted.most

    model, x, y = noisy_model()
    assert 0 < most_saved_tensors(8) == most_saved_tensors(2)


def test_a_generator_gives_what_a_list_gives():
    model, x, y = noisy_model()
    losses, batches = cross_entropy_of(model), list(zip(x.split(5), y.split(5), strict=True))
    with torch.inference_mode():
        batches = [(x.clone(), y.clone()) for x, y in batches]
    assert top_eigenvalues(model, losses, iter(batches)) == top_eigenvalues(model, losses, batches)


def test_a_recurrent_model_and_a_linear_loss():
    model, x = nn.LSTM(2, 2, batch_first=True), torch.ones(3, 4, 2)
    assert top_eigenvalues(model, lambda x: model(x)[0].square().sum((1, 2)), [(x,)])[0] > 0
    line = nn.Linear(2, 1)
    assert top_eigenvalues(line, lambda x: line(x).sum((1, 2)), [(x,)]) == [0, 0]


def test_a_layer_that_caches_in_eval_mode():
    torch.manual_seed(0)
    layer = timm.models.tiny_vit.Attention(4, 2, num_heads=1, attn_ratio=1, resolution=(2, 2))
    model, x, y = (
        nn.Sequential(layer, nn.Flatten(), nn.Linear(16, 2)),
        torch.randn(6, 4, 4),
        torch.arange(6) % 2,
    )
    found = top_eigenvalues(model, cross_entropy_of(model), [(x[:3], y[:3]), (x[3:], y[3:])], k=1)
    assert found == pytest.approx(dense_eigenvalues(model, x, y)[:1], rel=0.005)


def test_mistakes():
    model, x, y = noisy_model()
    losses, stream, other = cross_entropy_of(model), torch.Generator(), cross_entropy_of(nn.Linear(3, 2))
    for message, function, batches, options in [
        ("one loss per example", lambda *batch: losses(*batch).mean(), [(x, y)], {}),
        ("must be a tuple", losses, (x, y), {}),
        ("no examples", losses, [], {}),
        ("not finite", losses, [(x * torch.nan, y)], {}),
        ("none of the model's", other, [(x, y)], {}),
        ("changes from one pass", lambda *b: losses(*b) * torch.rand((), generator=stream), [(x, y)], {}),
        ("from 1 to 66", losses, [(x, y)], {"k": 67}),
        ("tolerance is 0", losses, [(x, y)], {"tolerance": 0}),
    ]:
        with pytest.raises(UserError, match=message):
            top_eigenvalues(model, function, batches, **options)
        assert model.training
    with pytest.raises(UserError, match="frozen"):
        top_eigenvalues(model.requires_grad_(False), losses, [(x, y)])
