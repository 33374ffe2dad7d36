"""What each family of encoders is asked for, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn

from asgdro_plugin.models.hub import Repository


@dataclass(frozen=True)
class Request:
    name: str
    shape: tuple[int, ...]
    """Of the images that it sees. Empty for texts."""
    pretrained: bool
    is_native: bool
    """False takes an image's pooled or first token, and the mean of a text's."""
    has_weights: bool
    """False for random weights, and where a checkpoint will bring them."""

    def repository(self, name: str | None = None) -> Repository:
        return Repository.named(name or self.name, downloads=self.pretrained)


class Built(NamedTuple):
    module: nn.Module
    """From a batch of inputs to one vector each."""
    repository: Repository | None = None
    """Where a model of transformers came from."""
    unfilled: Mapping[str, Tensor] = {}
    """The tensors that its file of weights lacked."""
