"""Encoding every class's prompt without repeating what the prompts share.

Attention is causal, so the padding after an end token is idle, and the start and domain tokens give
the same activations for every class. A pack is one sequence: that prefix once, then the few tokens of
several classes, each at its usual positions and masked from the others. The result is exact.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.products import quick_products

CLASS_TOKENS_PER_PACK = 160  # Attention is quadratic in a pack's length, and each pack repeats the prefix.
TOKENS_KEPT_FOR_BACKWARD = 8192  # About 4 GB of activations in ViT-B-16's text tower.


class _Pack(nn.Module):
    ids: Tensor
    positions: Tensor
    ends: Tensor
    visible: Tensor

    def __init__(self, suffixes: Sequence[Sequence[int]], prefix_length: int) -> None:
        super().__init__()
        lengths = torch.tensor([len(suffix) for suffix in suffixes])
        owners = torch.cat([torch.full((prefix_length,), -1), torch.repeat_interleave(lengths)])
        positions = torch.cat(
            [torch.arange(prefix_length), *(prefix_length + torch.arange(len(s)) for s in suffixes)]
        )
        buffers = {
            "ids": torch.tensor([token for suffix in suffixes for token in suffix]),
            "positions": positions,
            "ends": prefix_length + lengths.cumsum(0) - 1,
            "visible": ((owners[None] == owners[:, None]) | (owners[None] == -1)).tril(),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, tower: Any, prefixes: Tensor, is_quick: bool) -> Tensor:
        suffixes = tower.token_embedding(self.ids).to(prefixes).expand(len(prefixes), -1, -1)
        hidden = torch.cat([prefixes, suffixes], dim=1) + tower.positional_embedding[self.positions].to(
            prefixes
        )
        mask = hidden.new_zeros(self.visible.shape).masked_fill(~self.visible, -torch.inf)
        with quick_products(is_on=is_quick, are_fixed=True):  # In here, so that a recomputation is alike
            pooled: Tensor = tower.ln_final(tower.transformer(hidden, attn_mask=mask)[:, self.ends])
        projection = tower.text_projection
        if projection is not None:
            pooled = projection(pooled) if isinstance(projection, nn.Module) else pooled @ projection
        return pooled


class PackedPrompts(nn.Module):
    """Each class's prompt is: the start token, some domain tokens, its text, and the end token."""

    def __init__(
        self, tokenizer: Any, texts: Sequence[str], num_domain_tokens: int, context_length: int
    ) -> None:
        super().__init__()
        self._start = tokenizer.sot_token_id
        prefix_length = 1 + num_domain_tokens
        packs: list[list[list[int]]] = [[]]
        seen = set()
        for text in texts:
            suffix = [*tokenizer.encode(text), tokenizer.eot_token_id]
            if prefix_length + len(suffix) > context_length:
                raise UserError(
                    f"The prompt for the class {text!r} takes {prefix_length + len(suffix)} tokens, and CLIP "
                    f"has {context_length} places. Shorten it with class_names, or lower num_domain_tokens "
                    "or shorten initial_prompt."
                )
            if tuple(suffix) in seen:
                raise UserError(f"Two classes have the prompt {text!r}. Tell them apart with class_names.")
            seen.add(tuple(suffix))
            if packs[-1] and sum(map(len, packs[-1])) + len(suffix) > CLASS_TOKENS_PER_PACK:
                packs.append([])
            packs[-1].append(suffix)
        self.packs = nn.ModuleList(_Pack(suffixes, prefix_length) for suffixes in packs)
        self.tokens_per_domain = sum(prefix_length + sum(map(len, suffixes)) for suffixes in packs)

    def forward(
        self, tower: Any, domain_tokens: Tensor, *, recompute: bool | None = None, is_quick: bool = True
    ) -> Tensor:
        """From tokens of shape (domains, tokens, width) to embeddings of shape (domains, classes, size).

        ``recompute`` keeps one pack's activations at a time, for a second forward pass. None does so
        only where they would be large.
        """
        start = tower.token_embedding.weight[self._start].expand(len(domain_tokens), 1, -1)
        prefixes = torch.cat([start, domain_tokens.to(start)], dim=1).to(tower.transformer.get_cast_dtype())
        if recompute is None:
            recompute = len(prefixes) * self.tokens_per_domain > TOKENS_KEPT_FOR_BACKWARD
        if recompute and prefixes.requires_grad:
            parts = [checkpoint(pack, tower, prefixes, is_quick, use_reentrant=False) for pack in self.packs]
        else:
            parts = [pack(tower, prefixes, is_quick) for pack in self.packs]
        return torch.cat(parts, dim=1).to(domain_tokens.dtype)
