"""A network that a user passes from Python."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.hub import OWN_MODULE
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.preprocessing import ResizeInput


def name_of(module: nn.Module) -> str:
    """Equal for modules with the same layers, of which the same are frozen."""
    if not isinstance(module, nn.Module):
        raise UserError(f"model is {module!r:.60}. Pass an instance of torch.nn.Module, such as Net().")
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        raise UserError("The model has lazy layers. Call it once on a batch before passing it.")
    weights = [(name, tuple(p.shape), p.requires_grad) for name, p in module.named_parameters()]
    layers = re.sub(r" at 0x\w+", "", repr(module))
    return (
        f"{OWN_MODULE}{type(module).__name__} {hashlib.sha256(f'{layers}{weights}'.encode()).hexdigest()[:8]}"
    )


def weights_digest(module: nn.Module) -> str:
    whole = hashlib.sha256()
    for parameter in module.parameters():
        whole.update(parameter.detach().cpu().float().contiguous().numpy().tobytes())
    return whole.hexdigest()[:16]


class OwnNetwork(nn.Module):
    """It holds a copy, so the user's module stays as it is, and can start another run."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = deepcopy(module).cpu().train()
        self._ends_in_linear = True

    def forward(self, inputs: Any) -> Tensor:
        outputs = self.module(**inputs) if isinstance(inputs, Mapping) else self.module(inputs)
        logits: Tensor = getattr(outputs, "logits", outputs)
        return logits

    def copied(self, input_shape: Sequence[int], image_size: int | None) -> "OwnNetwork":
        copy = deepcopy(self)
        if image_size and len(input_shape) == 3:
            copy.register_forward_pre_hook(ResizeInput(image_size))
        return copy

    def head(self) -> nn.Linear:
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear)]
        if not (layers and self._ends_in_linear):
            raise UserError(
                "This algorithm or setting works on the last layer, so your module must return the output of "
                "the last nn.Linear that it defines. Change that, or use ASGDRO with given groups."
            )
        return layers[-1]

    @torch.no_grad()
    def check(self, batch: Any, n_outputs: int, image_size: int | None) -> None:
        """One trial call, so that a mistake shows before any training."""
        first, seen = next(iter(batch.values())) if isinstance(batch, Mapping) else batch, list[Tensor]()
        trial = self.copied(first.shape[1:], image_size)
        for layer in [layer for layer in trial.modules() if isinstance(layer, nn.Linear)][-1:]:
            layer.register_forward_hook(lambda _, __, output: seen.append(output.clone()))
        given = f"{first.dtype} of shape {tuple(first.shape)}"
        given += f", as {', '.join(batch)}" if isinstance(batch, Mapping) else ""
        try:
            with evaluating(trial):
                logits = trial(batch)
        except Exception as error:  # It is the user's code.
            raise UserError(
                f"The model cannot take a batch of this data, which is {given} ({first_line(error)}). "
                "Fit its first layer to that."
            ) from error
        if not isinstance(logits, Tensor) or logits.shape != (len(first), n_outputs):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise UserError(
                f"The model returned {found} for {len(first)} examples. It must return logits of shape "
                f"({len(first)}, {n_outputs}): one for each class."
            )
        self._ends_in_linear = bool(seen) and seen[-1].shape == logits.shape and torch.equal(seen[-1], logits)
