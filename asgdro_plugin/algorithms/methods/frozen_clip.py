"""Methods on a frozen CLIP. They see embeddings in training, and pictures otherwise."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.stepping import Stepping
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Source, Task
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.cache import FeatureCache
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts


class OnEmbeddings(Method):
    """A method whose inputs are a frozen CLIP's image embeddings."""

    clip: FrozenClip
    cache: FeatureCache

    def prepare(self, data: GroupedData) -> GroupedData:
        """The same splits over embeddings. The data set's own transforms and augmentation play no part."""
        pictures = self.reading(data.train.source)
        evaluation = {name: replace(split, source=pictures) for name, split in data.evaluation.items()}
        data = replace(data, train=replace(data.train, source=pictures), evaluation=evaluation)
        return self.cache.over(data, lambda features: features)

    def reading(self, source: Source) -> Source:
        return as_clip_sees(source, self.clip)

    def frozen_part(self, inputs: Inputs) -> Tensor:
        return self.clip.embed(inputs)

    def as_evaluated(self) -> nn.Module:
        return _FromPictures(self)

    def as_exported(self) -> nn.Module:
        weights = (self.clip.logit_scale * self.fixed_classes()).detach()
        return _WithFixedClasses(self.clip.model.visual, weights)

    def know_zero_shot_classes(self, names: list[str]) -> None:
        clip, texts = self.clip, [f"a photo of a {name}" for name in names]
        prompts = PackedPrompts(clip.tokenizer, texts, 0, clip.text_tower.context_length)
        no_tokens = torch.zeros(1, 0, clip.text_tower.token_embedding.embedding_dim)
        classes = F.normalize(prompts(clip.text_tower, no_tokens, is_quick=clip.is_quick)[0])
        clip.register_buffer("classes", classes, persistent=False)

    @property
    def zero_shot_classes(self) -> Tensor:
        return self.clip.get_buffer("classes")

    @abstractmethod
    def fixed_classes(self) -> Tensor:
        """Each class's vector, where no batch has a say in it."""


class ZeroShot(OnEmbeddings):
    """CLIP with no training, which compares each image with one fixed prompt for each class."""

    def __init__(self, task: Task, settings: Stepping, cache: FeatureCache, names: list[str]) -> None:
        super().__init__(task, settings)
        self.clip = cast(FrozenClip, cache.frozen)
        self.cache = cache
        self.know_zero_shot_classes(names)

    def forward(self, inputs: Inputs) -> Tensor:
        images = F.normalize(self.clip.embed(inputs), dim=1)
        return self.clip.logit_scale * images @ self.fixed_classes().to(images).T

    def fixed_classes(self) -> Tensor:
        return self.zero_shot_classes


class _WithFixedClasses(nn.Module):
    """An image encoder and the classes' vectors, with no text tower."""

    def __init__(self, visual: nn.Module, classes: Tensor) -> None:
        super().__init__()
        self.visual = visual
        self.classes = nn.Parameter(classes)

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.visual(images), dim=1) @ self.classes.T


class _FromPictures(nn.Module):
    """A method from pictures to logits. It lists only the encoder's layers, which hold the feature maps."""

    def __init__(self, method: OnEmbeddings) -> None:
        super().__init__()
        self.visual = method.clip.model.visual
        self._logits = method.forward

    def forward(self, images: Tensor) -> Any:
        return self._logits(self.visual(images))


def as_clip_sees(source: Source, clip: FrozenClip) -> Source:
    if isinstance(source, ImageFiles):
        recipe = f"{source.decoder.as_viewer}{source.decoder.recipe}"
        return ImageFiles(source.paths, clip.preprocess, source.decoder, recipe=recipe, edits=source.edits)
    return _Preprocessed(source, clip)


@dataclass(frozen=True)
class _Preprocessed:
    pictures: Source
    clip: FrozenClip

    def load(self, rows: Rows) -> Tensor:
        images = self.pictures.load(rows)
        if images.ndim != 4 or images.shape[1] > 3:
            raise UserError(f"CLIP needs pictures, but the inputs have shape {tuple(images.shape[1:])}.")
        return self.clip.preprocess_tensors(images)
