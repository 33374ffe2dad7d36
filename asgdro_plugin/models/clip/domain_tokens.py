"""DPLCLIP's MLP, which turns a domain's image embeddings into prompt tokens that describe it."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.models.options import PromptNetwork

BATCHES_REMEMBERED = 200


class DomainTokens(nn.Module):
    train_mean: Tensor
    """The mean tokens of the training data, for predicting without regard to the batch."""

    def __init__(
        self, embedding_size: int, token_width: int, hparams: PromptNetwork, start: Tensor | None = None
    ) -> None:
        """With ``start``, those are every domain's tokens until it trains."""
        super().__init__()
        self.count = hparams.num_domain_tokens if start is None else len(start)
        self._shape = (self.count, token_width)
        sizes = [embedding_size, *[hparams.mlp_width] * (hparams.mlp_depth - 1)]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.output = nn.Linear(sizes[-1], self.count * token_width)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.constant_(layer.bias, 0.01)
        if start is not None:
            nn.init.zeros_(self.output.weight)
            self.output.bias.data.copy_(start.flatten())
        self._dropout = hparams.mlp_dropout
        self.register_buffer("train_mean", torch.zeros(self._shape))
        self._training_data: Callable[[], Iterable[Tensor]] | None = None
        self._recent: deque[Tensor] = deque(maxlen=BATCHES_REMEMBERED)
        self._mean_is_stale = False

    def forward(self, embeddings: Tensor, shares: Tensor) -> Tensor:
        """Tokens of shape (domains, tokens, width). Each row of ``shares`` averages one domain's examples."""
        # The last layer is linear, so averaging before it gives the same for less.
        tokens: Tensor = self.output(shares.to(embeddings) @ self._features(embeddings, self.training))
        return tokens.view(len(tokens), *self._shape)

    def _features(self, embeddings: Tensor, drops: bool) -> Tensor:
        for layer in self.hidden:
            embeddings = F.relu(F.dropout(layer(embeddings), self._dropout, drops))
        return embeddings

    def know_training_data(self, batches: Callable[[], Iterable[Tensor]]) -> None:
        self._training_data = batches
        self._mean_is_stale = True

    def trained_on(self, embeddings: Tensor) -> None:
        """Where a host shows only batches, the latest ones stand for the training data."""
        if not self._training_data:
            self._recent.append(embeddings)
        self._mean_is_stale = True

    @torch.no_grad()
    def mean_of_training_data(self) -> Tensor:
        if self._mean_is_stale:
            batches = self._training_data() if self._training_data else self._recent
            sums = [(self._features(b.to(self.train_mean), False).sum(0), len(b)) for b in batches]
            mean = torch.stack([total for total, _ in sums]).sum(0) / sum(count for _, count in sums)
            self.train_mean.copy_(self.output(mean).view(self._shape))
            self._mean_is_stale = False
        return self.train_mean

    def _save_to_state_dict(self, *arguments: Any) -> None:
        self.mean_of_training_data()
        super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._mean_is_stale = False

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DomainTokens":
        def never_below_float32(tensor: Tensor) -> Tensor:
            """In half precision Adam's small denominators round to 0."""
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.dtype in (torch.float16, torch.bfloat16) else moved

        super()._apply(never_below_float32, recurse)  # type: ignore[no-untyped-call]
        return self
