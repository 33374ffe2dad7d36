"""The zero-shot baseline, which compares each image with one fixed prompt a class."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.methods.clip.embeddings import Embedder
from asgdro_plugin.methods.clip.inputs import OnEmbeddings
from asgdro_plugin.methods.stepping import Stepping
from asgdro_plugin.models.clip.packed_text import PackedPrompts


class ZeroShot(OnEmbeddings):
    def __init__(self, task: Task, settings: Stepping, embedder: Embedder, texts: list[str]) -> None:
        super().__init__(task, settings)
        self.clip, self.embedder = embedder.clip, embedder
        tower = self.clip.text_tower
        prompts = PackedPrompts(self.clip.tokenizer, texts, 0, tower.context_length)
        no_tokens = torch.zeros(1, 0, tower.token_embedding.embedding_dim)
        self.clip.register_buffer(
            "classes", F.normalize(prompts(tower, no_tokens)[0], dim=1), persistent=False
        )

    def forward(self, inputs: Inputs) -> Tensor:
        images = F.normalize(self.clip.embed(inputs), dim=1)
        return self.clip.logit_scale * images @ self.clip.get_buffer("classes").to(images).T
