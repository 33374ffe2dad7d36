"""Real open_clip models, small enough for tests, saved as open_clip saves them."""

import json

import open_clip
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from asgdro_plugin.datasets.benchmarks.digits import DIGIT_NAMES, rotated_digits
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.options import ClipModel

TEXT = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2}
VIT = {"image_size": 16, "layers": 2, "width": 32, "head_width": 16, "patch_size": 4}
RESNET = {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "head_width": 64, "patch_size": None}


def write_clip(folder, vision=VIT, seed=0, preprocess=None, **config):
    """Its embeddings are wider than its text tower, as RN50's are."""
    config = {"embed_dim": 48, "vision_cfg": vision, "text_cfg": TEXT, **config}
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"model_cfg": config, "preprocess_cfg": preprocess or {}}
    (folder / "open_clip_config.json").write_text(json.dumps(settings))
    torch.manual_seed(seed)
    save_weights(open_clip.create_model(f"local-dir:{folder}", load_weights=False), folder)
    return str(folder)


def save_weights(model, folder):
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")


def pretrain_on_upright_digits(folder, steps=300):
    """Contrastive training on DebugDigits' first environment alone, with captions of many lengths."""
    clip = FrozenClip(ClipModel(clip_backbone=write_clip(folder, text_cfg={**TEXT, "context_length": 24})))
    model = clip.model.train().requires_grad_(True)
    images, digits = rotated_digits(DATASETS.find("DebugDigits"))[0]
    images = clip.preprocess_tensors(images)
    openings = ["a photo of a", "the digit", "", "a small blurry picture of the number", "someone wrote a"]
    captions = [
        [f"{opening} {name}{stop}" for name in DIGIT_NAMES] for opening in openings for stop in ("", ".")
    ]
    captions = [clip.tokenizer(each) for each in captions]
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    for step in range(steps):
        rows = torch.randint(len(images), (64,))
        logits, _ = model.get_logits(images[rows], captions[step % len(captions)])
        optimizer.zero_grad()
        F.cross_entropy(logits, digits[rows]).backward()
        optimizer.step()
    save_weights(model, folder)
    return str(folder)
