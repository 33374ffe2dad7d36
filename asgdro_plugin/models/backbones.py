"""Image backbones: ``small_cnn``, a timm or Hugging Face name, or a local path."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from asgdro_plugin.errors import UserError, closest, match_name
from asgdro_plugin.models.hub import loading_weights, looks_like_path, read_config, transformers_model
from asgdro_plugin.models.options import Network
from asgdro_plugin.models.small_cnn import small_cnn


def backbone_name(hparams: Network) -> str:
    """``backbone``, or else timm's name for the weights that DomainBed's own switches choose."""
    if hparams.backbone:
        return hparams.backbone
    if hparams.resnet18 and hparams.resnet50_augmix:
        raise UserError(
            "resnet18 has no effect while resnet50_augmix is true, as it is by default. "
            'Set "backbone": "resnet18.tv_in1k", or "resnet50_augmix": false.'
        )
    if hparams.resnet50_augmix:
        return "resnet50.ram_in1k"
    return "resnet18.tv_in1k" if hparams.resnet18 else "resnet50.tv_in1k"


def image_backbone(name: str, input_shape: Sequence[int], *, pretrained: bool) -> nn.Module:
    """A module from images of ``input_shape`` to one feature vector each."""
    if name == "small_cnn":
        return small_cnn(*input_shape)
    path = Path(name).expanduser()
    with loading_weights("backbone", name):
        if path.is_file():
            source = {"pretrained_cfg_overlay": {"file": str(path), "custom_load": False}}
            return _timm_model(_architecture_of(path), input_shape, pretrained, **source)
        if _is_timm_name(name.removeprefix("timm/")):  # Before folders, so that ./resnet18 cannot shadow it.
            return _timm_model(name.removeprefix("timm/"), input_shape, pretrained)
        if path.is_dir():
            return _from_repository(str(path), "local-dir", input_shape, pretrained)
        if looks_like_path(name) or name.count("/") > 1:
            raise UserError(f"The backbone {name!r} looks like a path, but nothing is there. Check the path.")
        if "/" not in name:
            raise _unknown_backbone(name)
        repository = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
        return _from_repository(repository, "hf-hub", input_shape, pretrained)


def _is_timm_name(name: str) -> bool:
    import timm

    return "/" not in name and bool(timm.is_model(name))


def _unknown_backbone(name: str) -> UserError:
    import timm

    guess = closest(name, ["small_cnn", *timm.list_models(), *timm.list_pretrained()])
    hint = f" Did you mean {guess!r}?" if guess else ""
    return UserError(
        f"Unknown backbone {name!r}.{hint} Give small_cnn, a timm name such as resnet18.a1_in1k, "
        "a Hugging Face name such as microsoft/resnet-50, or a local path."
    )


def _architecture_of(weights: Path) -> str:
    if _is_timm_name(weights.stem):
        return weights.stem
    if (weights.parent / "config.json").is_file():
        return str(read_config(str(weights.parent), download=False)["architecture"])
    raise UserError(
        f"Cannot tell the architecture of {weights}. Name the file after its timm model, as in "
        f"resnet18{weights.suffix}, or put timm's config.json beside it."
    )


def _from_repository(name: str, scheme: str, input_shape: Sequence[int], pretrained: bool) -> nn.Module:
    config = read_config(name, download=pretrained)
    if "architecture" not in config:
        return PooledVisionModel(transformers_model(name, pretrained=pretrained))
    if pretrained:
        return _timm_model(f"{scheme}:{name}", input_shape, pretrained)
    return _timm_model(config["architecture"], input_shape, pretrained, **config.get("model_args", {}))


def _timm_model(name: str, input_shape: Sequence[int], pretrained: bool, **options: Any) -> nn.Module:
    import timm

    architecture, _, tag = name.partition(".")
    if tag and _is_timm_name(name):
        match_name("backbone", name, timm.list_pretrained(f"{architecture}.*") or [architecture])
    channels, height, width = input_shape
    options |= {"pretrained": pretrained, "num_classes": 0, "in_chans": channels}
    try:
        model: nn.Module = timm.create_model(name, **{**options, "img_size": (height, width)})
    except TypeError:  # Only models of a fixed input size take `img_size`.
        model = timm.create_model(name, **options)
    return model


class PooledVisionModel(nn.Module):
    """A transformers image model, reduced to the features that its classifier would see."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        resizable = "interpolate_pos_encoding" in signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        if model.config.model_type in ("vit", "deit"):
            model.pooler = None  # Their published weights lack it, so it would be random.

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._options)
        pooled = getattr(output, "pooler_output", None)
        features: Tensor = output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)
        return features
