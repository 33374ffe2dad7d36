"""CLIP as a part of a method: it moves with the method, but is neither trained nor saved."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import functional as image_ops

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.clip.weights import PREPROCESSING, load_open_clip
from asgdro_plugin.models.frozen import Frozen, Identity
from asgdro_plugin.models.options import ClipModel


class FrozenClip(Frozen):
    def __init__(self, hparams: ClipModel) -> None:
        model, tokenizer, config = load_open_clip(hparams)
        pixels = PreprocessCfg(**open_clip.get_model_preprocess_cfg(model))
        refusal = (
            "This checkpoint was trained with other CLIP weights, activation or preprocessing than "
            f"{hparams.clip_backbone!r} has here. "
            "Use the clip_backbone, pretrained and clip_quick_gelu that it was trained with."
        )
        description = json.dumps([config["vision_cfg"], vars(pixels)], sort_keys=True)
        super().__init__(
            model, Identity.of(_digest(model, pixels), description), hparams.feature_precision, refusal
        )
        self.tokenizer, self._pixels = tokenizer, pixels
        self.embedding_size: int = config["embed_dim"]
        self.preprocess: Callable[[Image.Image], Tensor] = image_transform_v2(pixels, is_train=False)

    @property
    def text_tower(self) -> Any:
        return getattr(self.model, "text", self.model)

    @property
    def logit_scale(self) -> Tensor:
        scale: Tensor = self.model.logit_scale.float().exp()
        return scale

    def tokens_of(self, words: str) -> Tensor:
        """Their embeddings, with no start or end token."""
        if not (ids := self.tokenizer.encode(words)):
            raise UserError(f"initial_prompt is {words!r}, which has no word. Give some, or remove it.")
        tokens: Tensor = self.text_tower.token_embedding.weight[ids]
        return tokens

    def preprocess_tensors(self, images: Tensor) -> Tensor:
        """CLIP's preprocessing for a batch of pictures in [0, 1] with up to three channels."""
        missing = 3 - images.shape[1]
        images = images.expand(-1, 3, -1, -1) if missing == 2 else F.pad(images, (0, 0, 0, 0, 0, missing))
        normalised: Tensor = image_ops.normalize(
            self._fitted(images).clamp(0, 1), self._pixels.mean, self._pixels.std
        )
        return normalised

    def embed(self, inputs: Tensor | Image.Image | Sequence[Image.Image]) -> Tensor:
        """Unnormalised embeddings of pictures or of preprocessed images. Embeddings pass through."""
        weight = next(self.model.visual.parameters())
        images = self._as_batch(inputs)
        if images.ndim == 4:
            with self.passing():
                images = self.model.encode_image(self._fitted(images).to(weight))
        return images.to(torch.promote_types(weight.dtype, torch.float32))

    def _as_batch(self, inputs: Any) -> Tensor:
        pictures = [inputs] if isinstance(inputs, Image.Image) else inputs
        if isinstance(pictures, Sequence) and pictures and all(isinstance(p, Image.Image) for p in pictures):
            return torch.stack([self.preprocess(picture) for picture in pictures])
        if isinstance(inputs, Tensor) and inputs.is_floating_point():
            batch = inputs[None] if inputs.ndim == 3 else inputs
            if (batch.ndim, *batch.shape[1:2]) in ((4, 3), (2, self.embedding_size)):
                return batch
        found = (
            f"{inputs.dtype} of shape {tuple(inputs.shape)}"
            if torch.is_tensor(inputs)
            else type(inputs).__name__
        )
        raise UserError(
            f"CLIP cannot take {found}. Pass PIL pictures, images from clip.preprocess, "
            f"or embeddings of width {self.embedding_size}."
        )

    def _fitted(self, images: Tensor) -> Tensor:
        size = list(self._pixels.input_size[1:])
        if list(images.shape[2:]) == size:
            return images
        resized = image_ops.resize(images, min(size), image_ops.InterpolationMode.BICUBIC, antialias=True)
        cropped: Tensor = image_ops.center_crop(resized, size)
        return cropped


def _digest(model: nn.Module, pixels: Any) -> bytes:
    uses_quick_gelu = any(type(module).__name__ == "QuickGELU" for module in model.modules())
    heads = {getattr(module, "num_heads", 0) for module in model.modules()}
    preprocessing = [pixels.input_size, *(getattr(pixels, key) for key in PREPROCESSING)]
    digest = hashlib.sha256(json.dumps([uses_quick_gelu, sorted(heads), preprocessing]).encode())
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().numpy())
    return digest.digest()
