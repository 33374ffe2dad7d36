"""A network that a user passes from Python."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.hub import OWN_MODULE
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.preprocessing import ResizeInput

TOLERANCE = 0.02  # As a share of the largest logit. It allows for another device's rounding.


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


def _is_frozen_batch_norm(layer: nn.Module) -> bool:
    return isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad


class OwnNetwork(nn.Module):
    """It holds a copy, so the user's module stays as it is, and can start another run."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = deepcopy(module).cpu()
        # A model that comes wholly in eval mode, as pretrained ones do, is still meant to train.
        self._resting = [
            name
            for name, layer in self.module.named_modules()
            if not layer.training and (module.training or _is_frozen_batch_norm(layer))
        ]
        self._ends_in_linear = True
        self._probe: dict[str, Any] = {}
        self.register_load_state_dict_post_hook(OwnNetwork._check_answers_alike)  # type: ignore[no-untyped-call]
        self.train()

    def train(self, mode: bool = True) -> "OwnNetwork":
        super().train(mode)
        for name in self._resting:
            self.module.get_submodule(name).training = False
        return self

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

    def without_probe(self) -> "OwnNetwork":
        """A tracer reads the state, and that must not call the module."""
        self._probe = {}
        return self

    def get_extra_state(self) -> dict[str, Any]:
        """Its answer to a made-up batch, by which other code around the same weights is found out."""
        return self._probe and self._probe | {"logits": self._answer()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._probe = state

    @torch.no_grad()
    def _answer(self) -> Tensor:
        batch, device = {}, next(self.parameters()).device
        for name, form in self._probe["inputs"].items():
            waves = torch.arange(1, prod(form.shape[1:]) + 1).sin().view(form.shape[1:])
            batch[name] = (waves if form.is_floating_point() else waves > 0).to(device, form.dtype)
        with evaluating(self):
            logits: Tensor = self(batch.get("", batch)).float().cpu()
        return logits

    def _check_answers_alike(self, _: Any) -> None:
        if (saved := self._probe.get("logits")) is None:
            return
        reach = TOLERANCE * saved.nan_to_num().abs().max().item()
        if not torch.allclose(self._answer(), saved, rtol=0, atol=reach + 1e-6, equal_nan=True):
            raise UserError(
                "With the run's weights, your module gives other answers than the one that was trained, so "
                "its code or settings have changed. Restore them, or train it in another folder."
            )

    def _choose_probe(self, trial: "OwnNetwork", batch: Any) -> None:
        """There is none for a module that refuses made-up inputs, or that is random even in eval mode."""
        parts = batch if isinstance(batch, Mapping) else {"": batch}
        forms = {name: x.new_empty(0, *x.shape) for name, x in parts.items()}  # Shapes, and no user's data
        trial._probe = {"inputs": forms}
        with suppress(Exception):
            self._probe = trial._probe if torch.equal(trial._answer(), trial._answer()) else {}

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
        self._choose_probe(trial, batch)
