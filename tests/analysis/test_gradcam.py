import open_clip
import pytest
import timm
import torch
import transformers
from torch import nn

from asgdro_plugin.analysis import grad_cam
from asgdro_plugin.analysis.gradcam import default_layer
from asgdro_plugin.errors import UserError
from tests.algorithms.clip.tiny import TEXT, VIT


def cnn():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(3, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
    return nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(6, 3))


def normalised(maps):
    return maps.relu() / maps.amax((1, 2), keepdim=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_after_mean_pooling_it_is_the_class_activation_map(device):
    model, images = cnn().to(device), torch.randn(2, 3, 8, 12, device=device)
    maps = grad_cam(model, images, [2, 0])
    assert all(layer.training and not layer._forward_hooks for layer in model.modules())
    assert all(parameter.grad is None for parameter in model.parameters())
    expected = torch.einsum("nc,nchw->nhw", model[-1].weight[[2, 0]], model.eval()[0](images))
    torch.testing.assert_close(maps, normalised(expected))


@pytest.mark.parametrize("switched_off", [torch.no_grad, torch.inference_mode])
def test_a_frozen_model_with_gradients_off_gets_the_same_map(switched_off):
    model, images = cnn(), torch.randn(2, 3, 8, 8)
    expected = grad_cam(model, images, [0, 1])
    with switched_off():
        maps = grad_cam(model.requires_grad_(False), images.clone(), [0, 1])
    assert expected.any()
    torch.testing.assert_close(maps, expected)
    assert not any(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("weight", [-1, 0])
def test_no_positive_evidence_gives_zeros(weight):
    model = cnn()
    nn.init.constant_(model[-1].weight, weight)
    assert torch.equal(grad_cam(model, torch.randn(1, 3, 8, 8), [1]), torch.zeros(1, 4, 4))


def test_a_clip_vit_gets_a_map_of_its_patches():
    torch.manual_seed(0)
    vision = {**VIT, "image_size": 32, "patch_size": 8}
    visual = open_clip.CLIP(16, vision, {**TEXT, "vocab_size": 10}).visual.requires_grad_(False)
    model, images = nn.Sequential(visual, nn.Linear(16, 3)), torch.randn(2, 3, 32, 32)
    last, kept = visual.transformer.resblocks[-1], []
    maps = grad_cam(model, images, [1, 1])
    assert (maps.shape, maps.amax((1, 2)).tolist()) == ((2, 4, 4), [1, 1])
    with last.ln_1.register_forward_hook(lambda _, inputs, output: kept.append(output.requires_grad_())):
        (gradient,) = torch.autograd.grad(model(images)[:, 1].sum(), kept)
    by_patch = (gradient[:, 1:].mean(1, keepdim=True) * kept[0][:, 1:]).sum(2)
    torch.testing.assert_close(maps, normalised(by_patch.view(2, 4, 4)), atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="every patch's gradient is 0"):
        grad_cam(model, images, [1, 1], last)


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=3, **options)


def from_transformers(kind, **options):
    config = getattr(transformers, f"{kind}Config")
    return lambda: getattr(transformers, f"{kind}ForImageClassification")(config(image_size=64, **options))


SWIN = {"embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
HF_VIT = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.mark.parametrize(
    ("build", "side", "layer", "cells"),
    [
        (from_timm("test_resnet"), 64, "layer4", 2),
        (from_timm("test_resnet"), 32, "layer3", 2),
        (from_timm("test_convnext"), 64, "norm_pre", 2),
        (from_timm("test_vit", img_size=64), 64, "blocks.5.norm1", 4),
        (from_timm("test_vit", img_size=64, reg_tokens=4), 64, "blocks.5.norm1", 4),
        (from_timm("test_vit", img_size=64, global_pool="avg"), 64, "blocks", 4),
        (from_timm("swin_tiny_patch4_window7_224", img_size=64, **SWIN), 64, "norm", 8),
        (from_transformers("ViT", **HF_VIT), 64, "1.layernorm_before", 4),
        (from_transformers("Swin", **SWIN), 64, "swin.layernorm", 8),
    ],
)
def test_the_layer_that_is_chosen(build, side, layer, cells):
    torch.manual_seed(0)
    model, images = build(), torch.randn(1, 3, side, side)
    names = {module: name for name, module in model.named_modules()}
    assert names[default_layer(model, images)].endswith(layer)
    assert grad_cam(model, images, [1]).shape == (1, cells, cells)


@pytest.mark.parametrize("size", [(32, 32), (56, 40), (32, 64)])
@pytest.mark.parametrize("fused", [True, False])
def test_attention_is_never_taken_for_a_map(size, fused):
    model = timm.models.VisionTransformer(size, 8, num_classes=2, embed_dim=16, depth=2, num_heads=2)
    for block in model.blocks:
        block.attn.fused_attn = fused
    image = torch.randn(1, 3, *size)
    assert default_layer(model, image) is model.blocks[-1].norm1
    assert grad_cam(model, image.numpy(), [1]).shape == (1, size[0] // 8, size[1] // 8)


def test_a_model_that_changes_the_shape_of_its_images():
    model = nn.Sequential(
        nn.Upsample(16), nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(196, 2)
    )
    assert grad_cam(model, torch.randn(1, 3, 16, 48), [0]).shape == (1, 7, 7)


def test_a_patch_is_found_where_it_is():
    """Only one patch is lit, and an image that is not square would show swapped axes."""
    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=(32, 48), num_classes=2)
    nn.init.zeros_(model.patch_embed.proj.bias)
    image = torch.zeros(1, 3, 32, 48)
    image[..., 16:, 16:32] = torch.randn(3, 16, 16)
    model.head.weight.data[1] = -model.head.weight.data[0]
    both = grad_cam(model, image.repeat(2, 1, 1, 1), [0, 1], "patch_embed").sum(0)
    assert both.tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([5],), "no class 5"),
        (([-1],), "no class -1"),
        (([0, 1],), "one class for each"),
        (([0], "layer5"), "Did you mean 'layer4'"),
        (([0], "conv2"), "Give more of the name"),
        (([0], "fc"), "No grid of positions"),
        (([0], nn.ReLU()), "not a part"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(UserError, match=message):
        grad_cam(from_timm("test_resnet")(), torch.zeros(1, 3, 64, 64), *arguments)


def test_a_model_without_maps_is_refused():
    with pytest.raises(UserError, match="nothing to map"):
        grad_cam(nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), torch.zeros(1, 3, 2, 2), [0])
