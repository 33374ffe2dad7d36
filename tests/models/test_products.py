"""The quick matrix products, against PyTorch's own. They are tried on any CPU that has oneDNN."""

import copy
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.clip import DPLCLIP_ASGDRO
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.features.threads import side_by_side
from asgdro_plugin.models import products
from asgdro_plugin.models.frozen_passes import frozen_pass, layers_for_first_token
from asgdro_plugin.models.user_module import UserNetwork
from tests.models.support import PATCHES, write_model

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
TASK = Task((3, 32, 32), ("dog", "house"), ("g", "h"), None, preprocessing="own")


@pytest.fixture
def calls(monkeypatch):
    """Sends layers of any size to oneDNN, and lists the type of each product."""
    made, product = [], products._product
    monkeypatch.setattr(products, "gains_from_onednn", lambda: True)
    for name in ("LEAST_WIDTH", "LEAST_MULTIPLICATIONS", "LEAST_WEIGHTS"):
        monkeypatch.setattr(products, name, 1)
    monkeypatch.setattr(products, "_product", lambda x, *more: made.append(x.dtype) or product(x, *more))
    return made


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("shape", [(1, 7), (5, 7), (2, 3, 7), (2, 3, 4, 7)])
def test_a_layer_and_two_orders_of_its_gradients(calls, shape, has_bias, is_fixed):
    torch.manual_seed(0)
    layer = nn.Linear(7, 9, has_bias).requires_grad_(not is_fixed)
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))).requires_grad_()
    leaves = [x, *(each for each in layer.parameters() if each.requires_grad)]

    def derivatives(y):
        first = torch.autograd.grad(y.sin().sum() + y.sum(), leaves, create_graph=True)
        return y, first, torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    with products.Products(are_fixed=is_fixed):
        quick = layer(x)
    torch.testing.assert_close(derivatives(quick), derivatives(layer(x)), atol=1e-4, rtol=1e-4)
    assert calls


def test_a_kept_copy_follows_its_weight(calls):
    layer, x = nn.Linear(7, 9).requires_grad_(False), torch.randn(3, 7)
    for _ in range(2):
        with torch.no_grad(), products.Products(are_fixed=True):
            quick = layer(x)
        torch.testing.assert_close(quick, layer(x))
        layer.load_state_dict(nn.Linear(7, 9).state_dict())


@pytest.mark.parametrize("kind", [0, 1, None, "DPLCLIP", "recomputed DPLCLIP"])
def test_steps_agree_with_the_plain_path(calls, tmp_path, tiny_clip, kind):
    write_model(tmp_path, transformers.Dinov2Config(**PATCHES))
    if isinstance(kind, str):
        algorithm = partial(DPLCLIP_ASGDRO, clip_backbone=tiny_clip, text_checkpointing=kind != "DPLCLIP")
    else:
        algorithm = partial(ASGDRO, backbone=str(tmp_path), trainable_blocks=kind)
    states = {}
    for is_fast in (False, True):
        torch.manual_seed(0)
        method = algorithm(fast_paths=is_fast, optimizer="sgd", lr=0.01).build(TASK)
        for _ in range(2):
            method.update(torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1]))
        states[is_fast] = copy.deepcopy(method).state_dict()
        assert bool(calls) == is_fast
    torch.testing.assert_close(states[True], states[False], atol=1e-4, rtol=1e-4)


def test_a_users_own_module_is_left_alone(calls):
    module = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    method = ASGDRO().build(TASK, Host(UserNetwork(module)))
    method.update(torch.randn(2, 3, 32, 32), torch.tensor([0, 1]), torch.tensor([0, 1]))
    assert calls == []


@pytest.mark.parametrize("multiplies", sorted({False, products.has_bfloat16()}))
def test_bfloat16_is_what_autocast_gives(calls, monkeypatch, multiplies):
    monkeypatch.setattr(products, "has_bfloat16", lambda: multiplies)
    torch.manual_seed(0)
    layer, x = nn.Linear(16, 48).requires_grad_(False), torch.randn(2, 3, 5, 16)
    mask = torch.ones(5, 5, dtype=torch.bool).tril()
    for options in [{}, {"scale": 0.1, "dropout_p": 0.0}, {"is_causal": True}, {"attn_mask": mask}]:
        found = []
        for is_quick in (False, True):
            with frozen_pass(x.device, "bfloat16", is_quick=is_quick):
                found.append(F.scaled_dot_product_attention(*layer(x).chunk(3, -1), **options))
        torch.testing.assert_close(*found, atol=0.02, rtol=0)
    assert set(calls) == ({torch.bfloat16} if multiplies else set())


@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}])
def test_attention_over_many_tokens(calls, options):
    parts = torch.randn(3, 2, 130, 3, 8).transpose(2, 3).unbind()
    with frozen_pass(parts[0].device, "float32", is_quick=True):
        quick = F.scaled_dot_product_attention(*parts, **options)
    torch.testing.assert_close(quick, F.scaled_dot_product_attention(*parts, **options))


@pytest.mark.parametrize(("pooling", "count"), [("token", 3), ("avg", 0)])
def test_the_last_layers_skip_the_tokens_that_nothing_reads(pooling, count):
    model, images = (
        timm.create_model("test_vit", img_size=32, global_pool=pooling).eval(),
        torch.randn(3, 3, 32, 32),
    )
    last = layers_for_first_token(lambda: model(images[:1]))
    assert len(last) == count
    with frozen_pass(images.device, "float32", is_quick=True, for_first_token=last):
        quick = model(images)
    torch.testing.assert_close(quick, model(images))


def test_threads_keep_the_order_and_leave_the_process_as_it_was():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        found = list(side_by_side(lambda item: (item, torch.get_num_threads()), range(20)))
        assert (found, torch.get_num_threads()) == ([(item, 1) for item in range(20)], 3)
        with pytest.raises(ZeroDivisionError):
            list(side_by_side(lambda item: 1 / (item - 4), range(20)))
    finally:
        torch.set_num_threads(before)
