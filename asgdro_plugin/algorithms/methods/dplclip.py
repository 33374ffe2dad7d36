"""DPLCLIP's model and loss.

An MLP turns a domain's image embeddings into prompt tokens, averaged over its examples in the batch.
A logit is CLIP's scale times the cosine of an image's embedding and a class's prompt for that domain.
"""

from functools import partial
from typing import Protocol, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.stepping import Stepping
from asgdro_plugin.algorithms.methods.frozen_clip import OnEmbeddings
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.algorithms.methods.method import EVALUATION_BATCH, Trained
from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Task, in_batches
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.features.cache import FeatureCache
from asgdro_plugin.models.clip.domain_tokens import DomainTokens
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.models.clip.packed_text import PackedPrompts
from asgdro_plugin.models.options import PromptNetwork
from asgdro_plugin.models.products import quick_products

ROWS_AT_ONCE = 256


class Hooks(Protocol):
    """What ``DomainPrompts`` asks of its algorithm."""

    def losses(self, method: "DomainPrompts", outputs: Tensor, targets: Tensor) -> Tensor: ...
    def learn(
        self, method: "DomainPrompts", inputs: Tensor, targets: Tensor, groups: Tensor
    ) -> StepResult: ...


class DomainPrompts(OnEmbeddings, Trained):
    """A frozen CLIP with a trained MLP that writes each domain's prompt tokens."""

    network: DomainTokens

    def __init__(
        self,
        task: Task,
        settings: Stepping,
        cache: FeatureCache,
        names: list[str],
        options: PromptNetwork,
        hooks: Hooks,
    ) -> None:
        clip = cast(FrozenClip, cache.frozen)
        tower = clip.text_tower
        start = None if options.initial_prompt is None else clip.tokens_of(options.initial_prompt)
        network = DomainTokens(clip.embedding_size, tower.token_embedding.embedding_dim, options, start)
        # CLIP comes first, so that a checkpoint for other weights is refused before any of it is loaded.
        super().__init__(task, settings, Host(), network, clip=clip)
        self.cache = cache
        self._options, self._hooks = options, hooks
        opening = "a photo of a " if options.sentence_prompt else ""
        texts = [f"{opening}{name}." for name in names]
        self.prompts = PackedPrompts(clip.tokenizer, texts, network.count, tower.context_length)
        if options.prompt_anchor or options.zero_shot_share:
            self.know_zero_shot_classes(names)
        self.evaluation_batch = EVALUATION_BATCH  # Predictions may depend on it, so micro_batch must not.
        self._domain_of = torch.tensor(task.domains)
        self._encoded: tuple[Tensor, Tensor] | None = None

    @property
    def _networks(self) -> list[DomainTokens]:
        """The trained one, and any average of it."""
        return [part for part in self.modules() if isinstance(part, DomainTokens)]

    @property
    def _scored_network(self) -> DomainTokens:
        return cast(DomainTokens, self.evaluated_network)

    def prepare(self, data: GroupedData) -> GroupedData:
        data = super().prepare(data)
        parts = in_batches(data.train.rows, ROWS_AT_ONCE)
        for network in self._networks:
            network.know_training_data(partial(map, data.train.source.load, parts))
        return data

    def forward(self, inputs: Inputs) -> Tensor:
        embeddings = self.clip.embed(inputs)
        tokens = self._options.domain_tokens
        if tokens == "batch" or (tokens is None and self.task.groups_are_domains):
            classes = self._with_zero_shot(self._classes_of_one_domain(embeddings))
        else:
            classes = self.fixed_classes()[None]
        return self._logits(embeddings, classes)[:, 0]

    def fixed_classes(self) -> Tensor:
        return self._with_zero_shot(self._classes_for_training_data())[0]

    def _with_zero_shot(self, classes: Tensor) -> Tensor:
        share = self._options.zero_shot_share
        return classes.lerp(self.zero_shot_classes.to(classes), share) if share else classes

    def _classes_of_one_domain(self, embeddings: Tensor) -> Tensor:
        """Under the prompts that these embeddings give."""
        shares = embeddings.new_full((1, len(embeddings)), 1 / len(embeddings))
        return self._classes_of_domains(self._scored_network, embeddings, shares)

    def measured_losses(self, inputs: Inputs, targets: Tensor) -> Tensor:
        logits = self._logits(inputs, self._classes_of_one_domain(inputs))[:, 0]
        return self._hooks.losses(self, logits, targets)

    def measured_apart(self, positions: Rows, domains: Rows) -> list[Rows]:
        return [positions[domains == domain] for domain in np.unique(domains)]

    def as_evaluated(self) -> nn.Module:
        self.settle_on_average()
        return super().as_evaluated()

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        if inputs.ndim > 2:
            warn_once("DPLCLIP got images, not cached embeddings. They must come from clip.preprocess.")
        embeddings = self.clip.embed(inputs)
        result = self._hooks.learn(self, embeddings, targets, groups)
        if not isinstance(result, StepResult):
            raise UserError("The algorithm's `learn` must return what method.take_step returns.")
        if not result.skipped:
            if self.weight_average is not None:
                self.weight_average.follow(self.network, (), waits=self.steps_before_perturbation > 0)
            for network in self._networks:
                network.trained_on(embeddings)
        return result

    def step_on_losses(self, embeddings: Tensor, targets: Tensor, groups: Tensor) -> StepResult:
        domains = self._domain_of[groups].unique(return_inverse=True)[1]
        members = F.one_hot(domains).T
        shares = (members / members.sum(1, keepdim=True)).to(embeddings.device)
        is_joint, anchor = self._options.joint_logits, self._options.prompt_anchor

        def losses(rows: Tensor) -> Tensor:
            """The losses of a slice of the batch. Its domains' tokens come from the whole batch."""
            needed, own = (
                (slice(None), domains[rows]) if is_joint else domains[rows].unique(return_inverse=True)
            )
            classes = self._classes_of_domains(self.network, embeddings, shares[needed])
            logits = self._logits(embeddings[rows], classes)
            logits = logits.flatten(1) if is_joint else logits[torch.arange(len(rows)), own]
            each = self._hooks.losses(self, logits, targets[rows])
            if not anchor:
                return each
            return each + anchor * (classes - self.zero_shot_classes).square().sum(2).mean(1)[own]

        return self.take_step(losses, torch.arange(len(groups)), groups=groups)

    def _classes_of_domains(self, network: DomainTokens, embeddings: Tensor, shares: Tensor) -> Tensor:
        with quick_products(is_on=self.clip.is_quick):
            tokens = network(embeddings, shares)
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
        tokens = self._scored_network.mean_of_training_data()[None]
        if self._encoded is None or not _same(self._encoded[0], tokens):
            self._encoded = (tokens.clone(), self._classes(tokens))
        return self._encoded[1]

    def _logits(self, embeddings: Tensor, classes: Tensor) -> Tensor:
        """CLIP's scale times each cosine, in shape (examples, domains, classes)."""
        return self.clip.logit_scale * torch.einsum("ne,dce->ndc", F.normalize(embeddings, dim=1), classes)


def _same(first: Tensor, second: Tensor) -> bool:
    return (first.device, first.dtype) == (second.device, second.dtype) and torch.equal(first, second)
