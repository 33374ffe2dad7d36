"""Image encoders: our small ones, and the models of timm, open_clip and transformers."""

from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError, closest, match_name
from asgdro_plugin.models.encoders.request import Built, Request
from asgdro_plugin.models.hub import (
    CONFIG,
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_WEIGHTS,
    USUAL_WEIGHTS,
    Repository,
    local_path,
    looks_like_path,
    split_revision,
)
from asgdro_plugin.models.options import SMALL_NETWORKS
from asgdro_plugin.models.small_cnn import mnist_cnn, small_cnn
from asgdro_plugin.models.transformers_files import config_of, model_of, refuse_code

SMALLEST_TEXT_TOWER = {"layers": 1, "width": 1, "heads": 1, "vocab_size": 1, "context_length": 1}


def image_encoder(request: Request) -> Built:
    if make := {"small_cnn": small_cnn, "mnist_cnn": mnist_cnn}.get(request.name):
        return Built(make(*request.shape))
    name, revision = split_revision(request.name)
    path = local_path(request.name)
    if path and path.is_file():
        return Built(_timm_model(_architecture_of(path), request, path))
    if _is_timm_name(name.removeprefix("timm/")):  # Before folders, so that ./resnet18 cannot shadow it.
        return _from_timms_registry(name.removeprefix("timm/"), revision, request)
    if not (path or looks_like_path(name) or "/" in name):
        raise _unknown_backbone(name)
    return _from_repository(request.repository(), request)


def _is_timm_name(name: str) -> bool:
    if "/" in name:
        return False
    import timm

    return bool(timm.is_model(name))


def _unknown_backbone(name: str) -> UserError:
    import timm

    guess = closest(name, [*SMALL_NETWORKS, *timm.list_models(), *timm.list_pretrained()])
    hint = f" Did you mean {guess!r}?" if guess else ""
    return UserError(
        f"Unknown backbone {name!r}.{hint} Give small_cnn, a timm name such as resnet18.a1_in1k, "
        "a Hugging Face name such as microsoft/resnet-50, or a local path."
    )


def _architecture_of(weights: Path) -> str:
    if _is_timm_name(weights.stem):
        return weights.stem
    if config := Repository.named(str(weights.parent)).read(CONFIG):
        return str(config["architecture"])
    raise UserError(
        f"Cannot tell the architecture of {weights}. Name the file after its timm model, as in "
        f"resnet18{weights.suffix}, or put timm's config.json beside it."
    )


def _from_timms_registry(name: str, revision: str | None, request: Request) -> Built:
    import timm

    architecture, _, tag = name.partition(".")
    if tag:
        match_name("backbone", name, timm.list_pretrained(f"{architecture}.*") or [architecture])
    published: Any = timm.get_pretrained_cfg(name)
    if not (request.pretrained and published and published.hf_hub_id) or published.custom_load == "hf":
        return Built(_timm_model(name, request))
    place = f"{published.hf_hub_id}@{revision or ''}"
    # Under these names timm gives CLIP another activation than it was trained with.
    if request.is_native and "QuickGELU" in "".join(published.notes or ()):
        return Built(_open_clip_tower(request.repository(place), request))
    if not request.has_weights:
        return Built(_timm_model(name, request))
    own = published.hf_hub_filename
    choices = OPEN_CLIP_WEIGHTS if own in OPEN_CLIP_WEIGHTS else [own] if own else USUAL_WEIGHTS
    return Built(_timm_model(name, request, request.repository(place).weights(choices)))


def _from_repository(repository: Repository, request: Request) -> Built:
    if request.is_native and OPEN_CLIP_CONFIG in repository.files:
        return Built(_open_clip_tower(repository, request))
    config = repository.config()
    if "architecture" not in config:
        return _from_transformers(repository, request)
    weights = repository.weights(_timm_weights_in(repository)) if request.has_weights else None
    return Built(_timm_model(f"local-dir:{repository.folder}", request, weights))


def _timm_weights_in(repository: Repository) -> list[str]:
    """In a folder, timm also takes a file of another name."""
    others = (
        title for title in repository.files if title.endswith((".safetensors", ".pth", ".pth.tar", ".bin"))
    )
    return [*USUAL_WEIGHTS, *others]


def _timm_model(name: str, request: Request, weights: Path | None = None) -> nn.Module:
    import timm

    channels, height, width = request.shape
    options: dict[str, Any] = {"pretrained": request.has_weights, "num_classes": 0, "in_chans": channels}
    if weights and not name.startswith("local-dir:"):
        options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    try:
        model: nn.Module = timm.create_model(name, img_size=(height, width), **options)
    except TypeError:  # Only models of a fixed input size take `img_size`.
        model = timm.create_model(name, **options)
    return model


def _open_clip_tower(repository: Repository, request: Request) -> nn.Module:
    """The half for images, whose outputs are those of ``encode_image``."""
    import open_clip

    stated = repository.config(OPEN_CLIP_CONFIG)
    config = stated["model_cfg"]
    vision = config["vision_cfg"] | {"image_size": request.shape[-1], "timm_model_pretrained": False}
    tower: Any = open_clip.CLIP(
        config["embed_dim"], vision, SMALLEST_TEXT_TOWER, config.get("quick_gelu", False)
    ).visual
    if request.has_weights:
        state = open_clip.factory.load_state_dict(str(repository.weights(OPEN_CLIP_WEIGHTS)))
        open_clip.model.resize_pos_embed(state, SimpleNamespace(visual=tower))
        prefix = "visual."
        tower.load_state_dict(
            {n.removeprefix(prefix): each for n, each in state.items() if n.startswith(prefix)}
        )
    usual = {"mean": open_clip.OPENAI_DATASET_MEAN, "std": open_clip.OPENAI_DATASET_STD}
    tower.pretrained_cfg = usual | stated.get("preprocess_cfg", {})  # Where timm has its own
    module: nn.Module = tower
    return module


def _from_transformers(repository: Repository, request: Request) -> Built:
    if request.is_native:
        refuse_code(repository)
    config = config_of(repository)
    if request.is_native and getattr(
        config, "mask_ratio", None
    ):  # It would hide random patches, even in eval mode.
        config.mask_ratio = 0.0
    model, unfilled = model_of(repository, config, has_weights=request.has_weights)
    return Built(PooledVisionModel(model, is_native=request.is_native), repository, unfilled)


class PooledVisionModel(nn.Module):
    """An image model of transformers, or the image half of one, reduced to one vector an image."""

    def __init__(self, model: Any, *, is_native: bool) -> None:
        super().__init__()
        self.model = model
        self._has_two_towers = hasattr(model, "text_model") and hasattr(model, "get_image_features")
        if self._has_two_towers:
            model.text_model = model.text_projection = None
        # Published weights lack a pooler that has a layer of its own, or never trained it.
        has_idle_pooler = is_native and hasattr(getattr(model, "pooler", None), "dense")
        if has_idle_pooler or model.config.model_type in ("vit", "deit"):
            model.pooler = None
        is_resizable = "interpolate_pos_encoding" in signature(self._features).parameters
        self._options = {"interpolate_pos_encoding": True} if is_resizable else {}
        names = (name for name, _ in model.named_parameters())
        self._has_class_token = not is_native or any(
            "cls_token" in n or "class_embedding" in n for n in names
        )

    def extra_repr(self) -> str:
        return f"has_class_token={self._has_class_token}"

    @property
    def _features(self) -> Any:
        return self.model.get_image_features if self._has_two_towers else self.model.forward

    def forward(self, images: Tensor) -> Tensor:
        output = (self._features if self._has_two_towers else self.model)(
            pixel_values=images, **self._options
        )
        pooled = output if torch.is_tensor(output) else getattr(output, "pooler_output", None)
        if pooled is not None:
            return pooled.flatten(1)
        hidden: Tensor = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)
