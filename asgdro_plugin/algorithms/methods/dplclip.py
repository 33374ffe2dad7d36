"""DPLCLIP's model and loss.

An MLP turns a domain's image embeddings into prompt tokens, averaged over its examples in the batch.
A logit is CLIP's scale times the cosine of an image's embedding and a class's prompt for that domain.
"""

from functools import partial
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.algorithms.base.stepping import Stepping
from asgdro_plugin.algorithms.methods.frozen_clip import OnEmbeddings
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.algorithms.methods.method import EVALUATION_BATCH, Trained
from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Task, in_batches
from asgdro_plugin.errors import warn_once
from asgdro_plugin.features.cache import FeatureCache
from asgdro_plugin.models.clip.domain_tokens import DomainTokens
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts
from asgdro_plugin.models.options import PromptNetwork
from asgdro_plugin.models.products import quick_products

ROWS_AT_ONCE = 256


class DomainPrompts(OnEmbeddings, Trained):
    """A frozen CLIP with a trained MLP that writes each domain's prompt tokens."""

    network: DomainTokens

    def __init__(
        self, task: Task, settings: Stepping, cache: FeatureCache, texts: list[str], options: PromptNetwork
    ) -> None:
        clip = cast(FrozenClip, cache.frozen)
        tower = clip.text_tower
        network = DomainTokens(clip.embedding_size, tower.token_embedding.embedding_dim, options)
        # CLIP comes first, so that a checkpoint for other weights is refused before any of it is loaded.
        super().__init__(task, settings, Host(), network, clip=clip)
        self.cache = cache
        self._options = options
        self.prompts = PackedPrompts(clip.tokenizer, texts, options.num_domain_tokens, tower.context_length)
        self.evaluation_batch = EVALUATION_BATCH  # Predictions may depend on it, so micro_batch must not.
        self._domain_of = torch.tensor(task.domains)
        self._encoded: tuple[Tensor, Tensor] | None = None

    def prepare(self, data: GroupedData) -> GroupedData:
        data = super().prepare(data)
        parts = in_batches(data.train.rows, ROWS_AT_ONCE)
        self.network.know_training_data(partial(map, data.train.source.load, parts))
        return data

    def forward(self, inputs: Inputs) -> Tensor:
        embeddings = self.clip.embed(inputs)
        tokens = self._options.domain_tokens
        if tokens == "batch" or (tokens is None and self.task.groups_are_domains):
            return self._logits_of_one_domain(embeddings)
        return self._logits(embeddings, self._classes_for_training_data())[:, 0]

    def fixed_classes(self) -> Tensor:
        return self._classes_for_training_data()[0]

    def _logits_of_one_domain(self, embeddings: Tensor) -> Tensor:
        """The logits under the prompts that these embeddings give."""
        shares = embeddings.new_full((1, len(embeddings)), 1 / len(embeddings))
        return self._logits(embeddings, self._classes_of_domains(embeddings, shares))[:, 0]

    def measured_losses(self, inputs: Inputs, targets: Tensor) -> Tensor:
        return F.cross_entropy(self._logits_of_one_domain(inputs), targets, reduction="none")

    def measured_apart(self, positions: Rows, domains: Rows) -> list[Rows]:
        return [positions[domains == domain] for domain in np.unique(domains)]

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        if inputs.ndim > 2:
            warn_once("DPLCLIP got images, not cached embeddings. They must come from clip.preprocess.")
        embeddings = self.clip.embed(inputs)
        domains = self._domain_of[groups].unique(return_inverse=True)[1]
        members = F.one_hot(domains).T
        shares = (members / members.sum(1, keepdim=True)).to(embeddings.device)

        def losses(rows: Tensor) -> Tensor:
            """The losses of a slice of the batch. Its domains' tokens come from the whole batch."""
            if self._options.joint_logits:
                classes = self._classes_of_domains(embeddings, shares)
                logits = self._logits(embeddings[rows], classes).flatten(1)
            else:
                needed, domain_of_row = domains[rows].unique(return_inverse=True)
                classes = self._classes_of_domains(embeddings, shares[needed])
                logits = self._logits(embeddings[rows], classes)[torch.arange(len(rows)), domain_of_row]
            return F.cross_entropy(logits, targets[rows], reduction="none")

        result = self.take_step(losses, torch.arange(len(groups)), groups=groups)
        if not result.skipped:
            self.network.trained_on(embeddings)
        return result

    def _classes_of_domains(self, embeddings: Tensor, shares: Tensor) -> Tensor:
        with quick_products(is_on=self.clip.is_quick):
            tokens = self.network(embeddings, shares)
        return self._classes(tokens)

    def _classes(self, tokens: Tensor) -> Tensor:
        texts = self.prompts(
            self.clip.text_tower,
            tokens,
            recompute=self._options.text_checkpointing,
            is_quick=self.clip.is_quick,
        )
        return F.normalize(texts, dim=-1)

    def _classes_for_training_data(self) -> Tensor:
        """The classes' vectors under the training data's mean tokens, kept until the MLP changes."""
        tokens = self.network.mean_of_training_data()[None]
        if self._encoded is None or not _same(self._encoded[0], tokens):
            self._encoded = (tokens.clone(), self._classes(tokens))
        return self._encoded[1]

    def _logits(self, embeddings: Tensor, classes: Tensor) -> Tensor:
        """CLIP's scale times each cosine, in shape (examples, domains, classes)."""
        return self.clip.logit_scale * torch.einsum("ne,dce->ndc", F.normalize(embeddings, dim=1), classes)


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and torch.equal(first, second)
