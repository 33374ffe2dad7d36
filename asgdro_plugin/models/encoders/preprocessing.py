"""Forward pre-hooks that fit images to a backbone. Every loader gives ImageNet's normalisation."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.encoders.request import Built, Request
from asgdro_plugin.models.hub import Repository
from asgdro_plugin.models.options import IMAGENET_MEAN, IMAGENET_STD
from asgdro_plugin.models.transformers_files import quiet_transformers

PROCESSOR = "preprocessor_config.json"


@dataclass(frozen=True)
class ResizeInput:
    """A forward pre-hook that shows a module its images at one size."""

    size: int

    def __call__(self, module: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        images, *rest = arguments
        if images.shape[-2:] != (self.size, self.size):
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=True)
        return (images, *rest)


@dataclass
class BackbonePreprocessing:
    """The backbone's own mean, deviation and order of channels, and a size that its patches fill."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: int | None
    is_reversed: bool = False
    """Whether it takes blue first. The mean and deviation have red first all the same."""

    @classmethod
    def of(cls, built: Built, request: Request) -> "BackbonePreprocessing":
        own = dict(getattr(built.module, "pretrained_cfg", {})) if request.pretrained else {}
        if built.repository and request.pretrained and built.repository.read(PROCESSOR) is not None:
            own = _by_trial(built.repository) if request.is_native else _as_stated(built.repository)
        config = getattr(getattr(built.module, "model", None), "config", None)  # Only transformers' have one.
        patch, shape = getattr(getattr(config, "vision_config", config), "patch_size", None), request.shape
        size = max(2, round(shape[-1] / patch)) * patch if isinstance(patch, int) else None
        mean, std = own.get("mean") or IMAGENET_MEAN, own.get("std") or IMAGENET_STD
        if not len(mean) == len(std) == 3:
            mean, std = IMAGENET_MEAN, IMAGENET_STD
        return cls(
            tuple(mean), tuple(std), size if shape[-1] == shape[-2] else None, own.get("is_reversed", False)
        )

    def store_in(self, owner: nn.Module, *, is_frozen: bool) -> None:
        owner.register_buffer("normalisation", torch.tensor([self.mean, self.std]))
        owner.register_load_state_dict_post_hook(self._refuse_other if is_frozen else self._adopt)

    def _adopt(self, owner: nn.Module, _: Any) -> None:
        if not self._is_stored_in(owner):
            self.mean, self.std = map(tuple, owner.get_buffer("normalisation").tolist())

    def _refuse_other(self, owner: nn.Module, _: Any) -> None:
        """Features may be cached by now."""
        if not self._is_stored_in(owner):
            raise UserError(
                "This checkpoint was trained with another normalisation than its backbone has here. "
                "Use the backbone that it was trained with."
            )

    def _is_stored_in(self, owner: nn.Module) -> bool:
        stored = owner.get_buffer("normalisation")
        return torch.allclose(stored, stored.new_tensor([self.mean, self.std]), atol=1e-3)

    def __call__(self, module: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        images, *rest = ResizeInput(self.size)(module, arguments) if self.size else arguments
        if (self.mean, self.std) != (IMAGENET_MEAN, IMAGENET_STD) and images.shape[1] == 3:
            columns = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD, self.mean, self.std])[:, :, None, None]
            images = (images * columns[1] + columns[0] - columns[2]) / columns[3]
        return (images.flip(1) if self.is_reversed else images, *rest)


def _as_stated(repository: Repository) -> dict[str, Any]:
    processor = repository.read(PROCESSOR)
    if not processor.get("do_normalize", True):
        return {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    return {"mean": processor.get("image_mean"), "std": processor.get("image_std")}


def _by_trial(repository: Repository) -> dict[str, Any]:
    """From what the library's processor makes of plain colours, since each class has its own defaults."""
    with quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(
            repository.folder, trust_remote_code=False
        )
        pictures = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
        images = processor(pictures, return_tensors="pt")["pixel_values"].double()
    if images.ndim != 4 or images.shape[1] != 3:
        return _as_stated(repository)
    colours = images[..., images.shape[2] // 2, images.shape[3] // 2]
    is_reversed = bool((colours[2] - colours[0]).abs().argmax() == 2)
    black, white, _ = colours.flip(1) if is_reversed else colours
    std = 1 / (white - black)
    mean, std = ([round(value, 6) for value in each.tolist()] for each in (-black * std, std))
    return {"mean": mean, "std": std, "is_reversed": is_reversed}
