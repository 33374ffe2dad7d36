"""``CLIP``: the zero-shot baseline, with the prompt "a photo of a name"."""

import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import GroupedData, Inputs, Task
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.methods.clip.inputs import class_words, embedded
from asgdro_plugin.methods.method import Method
from asgdro_plugin.methods.spec import MethodSpec
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts


class ZeroShot(Method):
    def __init__(self, spec: MethodSpec, task: Task, hparams: Hparams, make_network: object) -> None:
        super().__init__(task, hparams)
        texts = [f"a photo of a {name}" for name in class_words(task, hparams)]
        self.clip = FrozenClip(hparams)
        tower = self.clip.text_tower
        prompts = PackedPrompts(self.clip.tokenizer, texts, 0, tower.context_length)
        no_tokens = torch.zeros(1, 0, tower.token_embedding.embedding_dim)
        self.clip.register_buffer(
            "classes", F.normalize(prompts(tower, no_tokens)[0], dim=1), persistent=False
        )

    def prepare(self, data: GroupedData) -> GroupedData:
        return embedded(data, self.clip, self.hparams)

    def forward(self, inputs: Inputs) -> Tensor:
        images = F.normalize(self.clip.embed(inputs), dim=1)
        return self.clip.logit_scale * images @ self.clip.get_buffer("classes").to(images).T

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """There is nothing to train, so this only measures the loss."""
        loss = F.cross_entropy(self(inputs), targets)
        return StepResult(loss, loss[None], torch.ones_like(loss)[None], skipped=False)
