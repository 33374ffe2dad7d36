"""Trial calls that find what would make an encoder's features wrong in silence."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError, some_of, warn_once
from asgdro_plugin.models.encoders.texts import IDS, MASK

TOLERANCE = 1e-3  # As a share of the largest feature
UNCHECKED = 'Choose another backbone, or set "native_encoder": false to use it as it is.'


class Samples(NamedTuple):
    """Made-up inputs, the same in every job."""

    pair: Any
    first_alone: Any
    """For texts, without the padding that it has in the pair."""
    carrier: Any
    """Another image, or as many other texts as the pair has."""

    @classmethod
    def of_images(cls, shape: tuple[int, ...]) -> "Samples":
        images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
        return cls(images[:2], images[:1], images[2:])

    @classmethod
    def of_texts(cls, module: nn.Module) -> "Samples":
        configs = (vars(layer)["config"] for layer in module.modules() if "config" in vars(layer))
        config = next(configs)
        config = getattr(config, "text_config", config)
        ids = torch.randint(config.vocab_size, (2, 2, 6), generator=torch.Generator().manual_seed(0))
        mask = (torch.arange(6) < torch.tensor([[3], [6]])).long()
        end = getattr(config, "eos_token_id", None)
        if isinstance(end, int) and end < config.vocab_size:  # Some models look for it.
            ids = ids.masked_fill(ids == end, (end + 1) % config.vocab_size)
            ids[:, 0, 2] = ids[:, 1, 5] = end
        ids *= mask
        alone = {IDS: ids[0, :1, :3], MASK: mask[:1, :3]}
        return cls({IDS: ids[0], MASK: mask}, alone, {IDS: ids[1], MASK: mask})


@torch.no_grad()
def check_weights_loaded(
    module: nn.Module, unfilled: Mapping[str, Tensor], samples: Samples, name: str, *, refuses: bool
) -> None:
    """A weight that the features pass through spoils them when it is NaN."""
    held = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    suspects = {
        title: each for title, each in unfilled.items() if id(each) in held and each.is_floating_point()
    }
    if not suspects:
        return
    values = [each.clone() for each in suspects.values()]
    for each in suspects.values():
        each.fill_(torch.nan)
    is_spoilt = module(samples.first_alone).isnan().any()
    for each, value in zip(suspects.values(), values, strict=True):
        each.copy_(value)
    if is_spoilt:
        cause = f"{name!r} lacks {len(suspects):,} weights, which are then random: {some_of(suspects)}."
        if refuses:
            raise UserError(f"{cause} Save the model again with save_pretrained, outside any torch.compile.")
        warn_once(cause)


@torch.no_grad()
def check_answers_are_its_own(module: nn.Module, samples: Samples, name: str) -> None:
    """An example's features must be the same on every call, and beside any other example."""
    alone, again, beside = module(samples.first_alone), module(samples.first_alone), module(samples.pair)[:1]
    for other, cause in [(again, "by chance"), (beside, "with the batch that it is in")]:
        if (other - alone).abs().max() > TOLERANCE * alone.abs().max():
            raise UserError(f"The features that {name!r} gives an example change {cause}. {UNCHECKED}")
