"""The pooling that a repository of sentence-transformers states, from a text's tokens to one vector."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.hub import USUAL_WEIGHTS, Repository
from asgdro_plugin.models.tokenizer import prompt_of

MODULES = "modules.json"


def _weighted_mean(hidden: Tensor, weights: Tensor) -> Tensor:
    return (hidden * weights).sum(1) / weights.sum(1).clamp(min=1)


def _last_token(hidden: Tensor, mask: Tensor) -> Tensor:
    return _weighted_mean(hidden, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda hidden, mask: hidden[:, 0],
    "max": lambda hidden, mask: hidden.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda hidden, mask: (hidden * mask).sum(1) / mask.sum(1).clamp(min=1).sqrt(),
    "weightedmean": lambda hidden, mask: _weighted_mean(hidden, mask * mask.cumsum(1)),
    "lasttoken": _last_token,
}
_SWITCHES = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
"""How earlier releases of the library name each of those."""


class Pooling(nn.Module):
    """It takes each token's vector and the mask, which is padded on the right."""

    def __init__(self, modes: Sequence[str] = ("mean",), layers: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.modes, self.layers = list(modes), nn.Sequential(*layers)

    def extra_repr(self) -> str:
        return ", ".join(self.modes)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        hidden = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
        weights = mask[..., None].to(hidden)
        pooled: Tensor = self.layers(torch.cat([POOLINGS[mode](hidden, weights) for mode in self.modes], 1))
        return pooled


class _UnitLength(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=1)


def stated_pooling(repository: Repository, *, has_weights: bool) -> Pooling:
    """The mean of the tokens, where the repository states none."""
    modes: Sequence[str] = ["mean"]
    layers: list[nn.Module] = []
    for module in repository.read(MODULES) or ():
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if not module["type"].startswith("sentence_transformers."):
            raise _unknown(repository, module["type"])
        if kind == "Pooling":
            modes = _modes_in(repository.config(f"{folder}/config.json"), repository)
        elif kind == "Dense":
            layers += _dense(repository, folder, has_weights=has_weights)
        elif kind == "Normalize":
            layers.append(_UnitLength())
        elif kind != "Transformer" or folder:
            raise _unknown(repository, f"{kind} in {folder}")
    return Pooling(modes, layers)


def _modes_in(config: dict[str, Any], repository: Repository) -> Sequence[str]:
    if not config.get("include_prompt", True) and prompt_of(repository):
        raise _unknown(repository, "a pooling that leaves out the prompt")
    switched = [
        mode for mode, name in zip(POOLINGS, _SWITCHES, strict=True) if config.get(f"pooling_mode_{name}")
    ]
    stated = config.get("pooling_mode") or switched or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    for mode in set(modes) - POOLINGS.keys():
        raise _unknown(repository, f"the pooling {mode}")
    return modes


def _dense(repository: Repository, folder: str, *, has_weights: bool) -> list[nn.Module]:
    from safetensors.torch import load_file

    config = repository.config(f"{folder}/config.json")
    activation = config.get("activation_function", "torch.nn.Tanh")
    if config.get("use_residual") or not activation.startswith("torch.nn."):
        raise _unknown(repository, f"the layer in {folder}")
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    if has_weights:
        file = repository.weights([f"{folder}/{title}" for title in USUAL_WEIGHTS])
        state = (
            load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        )
        linear.load_state_dict({name.removeprefix("linear."): each for name, each in state.items()})
    return [linear, getattr(nn, activation.rpartition(".")[2])()]


def _unknown(repository: Repository, what: str) -> UserError:
    return UserError(
        f"{repository.name} makes its features with {what}, which we do not have. Choose another backbone, "
        'or set "native_encoder": false for the mean of its tokens.'
    )
