"""Forward pre-hooks that fit images to a backbone. Every loader gives ImageNet's normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.hub import IMAGENET_MEAN, IMAGENET_STD, loading_weights, read_config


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
    """The backbone's own mean and deviation, and a size that its patches fill."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: int | None

    @classmethod
    def of(cls, backbone: Any, shape: Sequence[int], *, pretrained: bool) -> "BackbonePreprocessing":
        # Only transformers' models have one.
        config = getattr(getattr(backbone, "model", None), "config", None)
        own = dict(getattr(backbone, "pretrained_cfg", {})) if pretrained else {}
        if config and pretrained:
            with loading_weights("backbone", config.name_or_path):
                own = _processor_of(config.name_or_path)
        patch = getattr(config, "patch_size", None)
        size = max(2, round(shape[-1] / patch)) * patch if isinstance(patch, int) else None
        mean, std = own.get("mean") or IMAGENET_MEAN, own.get("std") or IMAGENET_STD
        if not len(mean) == len(std) == 3:
            mean, std = IMAGENET_MEAN, IMAGENET_STD
        return cls(tuple(mean), tuple(std), size if shape[-1] == shape[-2] else None)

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
        return (images, *rest)


def _processor_of(name: str) -> dict[str, Any]:
    """A model saved without its processor gets ImageNet's. One that is out of reach is an error."""
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError  # The demo lacks it.

    try:
        processor = read_config(name, download=True, title="preprocessor_config.json")
    except (EntryNotFoundError, FileNotFoundError) as error:
        if isinstance(error, LocalEntryNotFoundError):
            raise
        return {}
    if not processor.get("do_normalize", True):
        return {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    return {"mean": processor.get("image_mean"), "std": processor.get("image_std")}
