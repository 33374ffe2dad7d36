"""Methods on a frozen CLIP. They see embeddings in training, and pictures otherwise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Source, Task, TensorSource
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.clip.embeddings import Embedder
from asgdro_plugin.methods.method import Method
from asgdro_plugin.methods.stepping import Stepping
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts


class OnEmbeddings(Method):
    clip: FrozenClip
    embedder: Embedder

    def prepare(self, data: GroupedData) -> GroupedData:
        """The same splits over embeddings. The data set's own transforms and augmentation play no part."""
        used = np.unique(np.concatenate([split.rows for split in (data.train, *data.evaluation.values())]))
        pictures = data.train.source
        if isinstance(pictures, ImageFiles):
            found = self.embedder.of_files([pictures.paths[row] for row in used.tolist()], pictures.decoder)
        elif isinstance(pictures, TensorSource):
            found = self.embedder.of_tensors(pictures.load(used))
        else:
            raise UserError("CLIP's methods need a data set of pictures. Use ASGDRO.")
        table = found
        if len(used) <= used[-1]:  # Rows keep their numbers, by which WILDS scores them.
            table = torch.zeros(int(used[-1]) + 1, found.shape[1])
            table[used] = found
        evaluation = {name: replace(s, source=TensorSource(table)) for name, s in data.evaluation.items()}
        return replace(data, train=replace(data.train, source=TensorSource(table)), evaluation=evaluation)

    def reading(self, source: Source) -> Source:
        if isinstance(source, ImageFiles):
            return replace(source, transform=self.clip.preprocess, opener=None)
        return _Preprocessed(source, self.clip)

    def frozen_part(self, inputs: Inputs) -> Tensor:
        return self.clip.embed(inputs)

    def as_evaluated(self) -> nn.Module:
        return _FromPictures(self)


class ZeroShot(OnEmbeddings):
    """It compares each image with one fixed prompt a class."""

    def __init__(self, task: Task, settings: Stepping, embedder: Embedder, texts: list[str]) -> None:
        super().__init__(task, settings)
        self.clip, self.embedder = embedder.clip, embedder
        tower = self.clip.text_tower
        prompts = PackedPrompts(self.clip.tokenizer, texts, 0, tower.context_length)
        no_tokens = torch.zeros(1, 0, tower.token_embedding.embedding_dim)
        self.clip.register_buffer("classes", F.normalize(prompts(tower, no_tokens)[0]), persistent=False)

    def forward(self, inputs: Inputs) -> Tensor:
        images = F.normalize(self.clip.embed(inputs), dim=1)
        return self.clip.logit_scale * images @ self.clip.get_buffer("classes").to(images).T


class _FromPictures(nn.Module):
    """Its only layers are the image encoder's, so that no other is taken for a feature map."""

    def __init__(self, method: OnEmbeddings) -> None:
        super().__init__()
        self.visual, self._logits = method.clip.model.visual, method.forward

    def forward(self, images: Tensor) -> Any:
        return self._logits(self.visual(images))


@dataclass(frozen=True)
class _Preprocessed:
    pictures: Source
    clip: FrozenClip

    def load(self, rows: Rows) -> Tensor:
        return self.clip.preprocess_tensors(self.pictures.load(rows))
