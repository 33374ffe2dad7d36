"""Each family of image encoders, against the features that its own library gives."""

import numpy as np
import open_clip
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from asgdro_plugin import load_run, train
from asgdro_plugin.data.inputs.transforms import image_transform
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.encoders.encoder import Encoder
from asgdro_plugin.models.encoders.probes import Samples, check_answers_are_its_own
from asgdro_plugin.models.options import Network
from tests.models.support import PATCHES, SIZES, edit_json, write_model

SQUARE = {"height": 32, "width": 32}
TOWERS = {"text_config": SIZES, "vision_config": PATCHES}


def picture(side):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8))


def ours(backbone, side=32, **hparams):
    settings = Network(
        backbone=str(backbone), **{"backbone_preprocessing": True, "trainable_blocks": 0} | hparams
    )
    module = Encoder.of(settings, (3, side, side)).load().module.eval()
    return module(image_transform("own_pad", side, augment=False)(picture(side))[None])


def towers(model, pixels):
    output = model.get_image_features(pixel_values=pixels)
    return getattr(output, "pooler_output", output)


FAMILIES = {
    "I-JEPA": (
        lambda: transformers.IJepaConfig(**PATCHES),
        {"image_processor_type": "ViTImageProcessor", "size": SQUARE},
        lambda model, pixels: model(pixels).last_hidden_state.mean(1),
    ),
    "MobileViT": (
        lambda: transformers.MobileViTConfig(
            image_size=32, hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.3
        ),
        {
            "image_processor_type": "MobileViTImageProcessor",
            "size": {"shortest_edge": 32},
            "crop_size": SQUARE,
        },
        lambda model, pixels: model(pixels).pooler_output,
    ),
    "MAE": (
        lambda: transformers.ViTMAEConfig(**PATCHES),
        {"image_processor_type": "ViTImageProcessor", "size": SQUARE, "image_mean": [0.1, 0.2, 0.3]},
        lambda model, pixels: (
            setattr(model.config, "mask_ratio", 0.0) or model(pixels).last_hidden_state[:, 0]
        ),
    ),
    "SigLIP": (
        lambda: transformers.SiglipConfig(**TOWERS),
        {"image_processor_type": "SiglipImageProcessor", "size": SQUARE},
        towers,
    ),
    "CLIP": (
        lambda: transformers.CLIPConfig(**TOWERS),
        {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 32}, "crop_size": SQUARE},
        towers,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_of_transformers(tmp_path, family):
    config, processor, features = FAMILIES[family]
    model = write_model(tmp_path, config())
    edit_json(tmp_path / "preprocessor_config.json", **processor)
    pixels = transformers.AutoImageProcessor.from_pretrained(tmp_path)(picture(32), return_tensors="pt")
    expected = features(model, pixels["pixel_values"])
    torch.testing.assert_close(ours(tmp_path), expected, atol=1e-4 * expected.abs().max().item(), rtol=0)


def test_a_model_of_timm(tmp_path):
    model = timm.create_model("test_vit", img_size=32).eval()
    save_for_hf(model, tmp_path, safe_serialization=True)
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model) | {"input_size": 32, "crop_pct": 1}
    )
    expected = model.forward_head(model.forward_features(transform(picture(32))[None]), pre_logits=True)
    torch.testing.assert_close(ours(tmp_path), expected, atol=1e-4, rtol=0)


def test_a_model_of_open_clip_and_another_size(tiny_clip):
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tiny_clip}")
    side = model.visual.image_size[0]
    expected = model.eval().encode_image(transform(picture(side))[None])
    torch.testing.assert_close(ours(tiny_clip, side), expected, atol=1e-4, rtol=0)
    assert ours(tiny_clip, 2 * side).shape == expected.shape


@pytest.mark.download
def test_timms_name_for_openais_clip_has_its_activation():
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", "openai")
    expected = model.eval().encode_image(transform(picture(224))[None])
    torch.testing.assert_close(ours("vit_base_patch16_clip_224.openai", 224), expected, atol=1e-4, rtol=0)


def test_what_a_stored_run_read_is_still_there(tmp_path):
    model = write_model(tmp_path, FAMILIES["I-JEPA"][0]())
    pixels = image_transform("own", 32, augment=False)(picture(32))[None]
    torch.testing.assert_close(ours(tmp_path, native_encoder=False), model(pixels).last_hidden_state[:, 0])


@pytest.mark.parametrize("blocks", [0, None])
@pytest.mark.parametrize(("lacking", "is_used"), [("layer.1.", True), ("mask_token", False)])
def test_weights_that_the_file_lacks_are_refused_if_they_are_used(tmp_path, blocks, lacking, is_used):
    write_model(tmp_path, transformers.Dinov2Config(**PATCHES))
    whole, file = ours(tmp_path), tmp_path / "model.safetensors"
    kept = {name: each.clone() for name, each in load_file(file).items() if lacking not in name}
    file.unlink()
    save_file(kept, file, {"format": "pt"})
    verbosity = transformers.logging.get_verbosity()
    if is_used:
        with pytest.raises(UserError, match=r"lacks 18 weights, which are then random: .*layers?\.1"):
            ours(tmp_path, trainable_blocks=blocks)
    else:
        torch.testing.assert_close(ours(tmp_path, trainable_blocks=blocks), whole)
    assert transformers.logging.get_verbosity() == verbosity == transformers.logging.WARNING


@pytest.mark.parametrize(
    ("features", "cause"),
    [(lambda x: x + torch.rand(()), "by chance"), (lambda x: x - x.mean(0) + 1, "with the batch")],
)
def test_features_that_are_not_an_examples_own_are_refused(features, cause):
    with pytest.raises(UserError, match=cause):
        check_answers_are_its_own(features, Samples.of_images((3, 4, 4)), "it")


def test_every_pretrained_encoder_is_probed(tmp_path, monkeypatch):
    write_model(tmp_path, transformers.Dinov2Config(**PATCHES))
    monkeypatch.setattr(torch.nn.LayerNorm, "forward", lambda _, x: x + torch.rand(()))
    with pytest.raises(UserError, match="by chance"):
        ours(tmp_path)


def test_round_and_oval_things_in_photos_of_several_shapes(tmp_path):
    """Stretched to a square, a circle in a tall photo is the oval of a square one."""
    rows = []
    for i in range(120):
        is_round, height = i % 2, [64, 128][i // 2 % 2]
        photo, half = Image.new("RGB", (64, height), (i, 0, 0)), 28 if is_round else 14
        ImageDraw.Draw(photo).ellipse([4, height / 2 - half, 60, height / 2 + half], "white")
        photo.save(tmp_path / f"{i}.png")
        rows.append((str(tmp_path / f"{i}.png"), is_round, "g"))
    table = pd.DataFrame(rows, columns=["path", "label", "group"])
    small = {"backbone": "small_cnn", "image_size": 16, "data_augmentation": False}
    train(table, "ERM", tmp_path / "run", small, steps=40, quiet=True)
    assert load_run(tmp_path / "run").predict(table.path).tolist() == table.label.astype(str).tolist()


@pytest.mark.parametrize("fit", ["pad", "crop"])
@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (40, 90)])
def test_any_shape_becomes_a_square(fit, augment, size):
    assert image_transform(f"own_{fit}", 8, augment=augment)(Image.new("RGB", size)).shape == (3, 8, 8)
