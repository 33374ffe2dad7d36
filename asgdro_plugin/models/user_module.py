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
from asgdro_plugin.models.encoders.preprocessing import ResizeInput
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.options import USER_MODULE
from asgdro_plugin.models.training_probe import (
    Answer,
    Forms,
    answers_differ,
    is_random_in_eval_mode,
    training_answer,
)

TOLERANCE = 0.02  # As a share of the largest logit. It allows for another device's rounding.


def name_of(module: nn.Module) -> str:
    """The module's name in a run. It is equal for the same layers, of which the same are frozen."""
    if not isinstance(module, nn.Module):
        raise UserError(f"model is {module!r:.60}. Pass an instance of torch.nn.Module, such as Net().")
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        raise UserError("The model has lazy layers. Call it once on a batch before passing it.")
    weights = [(name, tuple(p.shape), p.requires_grad) for name, p in module.named_parameters()]
    layers = re.sub(r" at 0x\w+", "", repr(module))
    digest = hashlib.sha256(f"{layers}{weights}".encode()).hexdigest()[:8]
    return f"{USER_MODULE}{type(module).__name__} {digest}"


def weights_digest(module: nn.Module) -> str:
    whole = hashlib.sha256()
    for parameter in module.parameters():
        whole.update(parameter.detach().cpu().float().contiguous().numpy().tobytes())
    return whole.hexdigest()[:16]


def check_trains_alike(module: nn.Module, weights: Mapping[str, Any]) -> None:
    """Refuse a module that trains otherwise than the one whose method had this ``state_dict``.

    It is for a finished run. One that resumes is checked as it loads its weights.
    """
    if saved := weights.get("network._extra_state", {}).get("training"):
        _require_same_training(saved, training_answer(UserNetwork(module), saved["inputs"]))


def _require_same_training(saved: Answer, now: Answer) -> None:
    if answers_differ(saved, now):
        raise UserError(
            "In training mode, your module behaves otherwise than the one that this run began with, so its "
            "code or settings have changed, such as a dropout rate. Restore them, or train it in another "
            "folder."
        )


def _is_frozen_batch_norm(layer: nn.Module) -> bool:
    return isinstance(layer, _BatchNorm) and layer.affine and not layer.weight.requires_grad


class UserNetwork(nn.Module):
    """A copy of a user's module, so that theirs stays as it is and can start another run.

    Its state holds two answers to made-up batches, which show other code around the same weights. Any load
    checks the one in eval mode. Only training checks the other, since prediction does not depend on it.
    """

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
        self._training_answer: Answer = {}
        self.register_load_state_dict_post_hook(UserNetwork._check_answers_alike)  # type: ignore[no-untyped-call]
        self.train()

    def train(self, mode: bool = True) -> "UserNetwork":
        super().train(mode)
        for name in self._resting:
            self.module.get_submodule(name).training = False
        return self

    def forward(self, inputs: Any) -> Tensor:
        outputs = self.module(**inputs) if isinstance(inputs, Mapping) else self.module(inputs)
        logits: Tensor = getattr(outputs, "logits", outputs)
        return logits

    def copied(self, input_shape: Sequence[int], image_size: int | None) -> "UserNetwork":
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

    def without_probe(self) -> "UserNetwork":
        """This network with no answers in its state, which a tracer reads."""
        self._probe, self._training_answer = {}, {}
        return self

    def get_extra_state(self) -> dict[str, Any]:
        state = self._probe | {"logits": self._answer()} if self._probe else {}
        if self._training_answer:
            state["training"] = self._training_answer
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self._probe = dict(state)
        saved = self._probe.pop("training", {})
        _require_same_training(saved, self._training_answer)
        self._training_answer = saved

    @torch.no_grad()
    def _answer(self) -> Tensor:
        """The logits in eval mode for the probe's made-up batch."""
        device = next(self.parameters()).device
        batch = {}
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

    @torch.no_grad()
    def check(self, batch: Any, n_outputs: int, image_size: int | None) -> None:
        """Try the module on a batch, so that a mistake shows before any training, and take its answers."""
        first = _first_input(batch)
        trial = self.copied(first.shape[1:], image_size)
        self._ends_in_linear = _try_out(trial, batch, n_outputs)
        parts = batch if isinstance(batch, Mapping) else {"": batch}
        forms = {name: x.new_empty(0, *x.shape[1:]) for name, x in parts.items()}  # No user's data
        if image_size and first.ndim == 4 and "" in forms:
            forms[""] = first.new_empty(0, first.shape[1], image_size, image_size)
        self._training_answer = training_answer(self, forms)
        self._choose_probe(trial, parts, forms)

    def _choose_probe(self, trial: "UserNetwork", parts: Mapping[str, Tensor], forms: Forms) -> None:
        """Set the probe for eval mode, unless the module refuses made-up inputs or is random even there."""
        trial._probe = {"inputs": {name: x.new_empty(0, *x.shape) for name, x in parts.items()}}
        with suppress(Exception):
            if torch.equal(trial._answer(), trial._answer()) and not is_random_in_eval_mode(self, forms):
                self._probe = trial._probe


def _first_input(batch: Any) -> Any:
    return next(iter(batch.values())) if isinstance(batch, Mapping) else batch


def _try_out(trial: nn.Module, batch: Any, n_outputs: int) -> bool:
    """Require logits for the batch, and return whether they are the last linear layer's outputs."""
    first = _first_input(batch)
    seen: list[Tensor] = []
    if linear := [layer for layer in trial.modules() if isinstance(layer, nn.Linear)]:
        linear[-1].register_forward_hook(lambda _, __, output: seen.append(output.clone()))
    given = f"{first.dtype} of shape {tuple(first.shape)}"
    if isinstance(batch, Mapping):
        given += f", as {', '.join(batch)}"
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
    return bool(seen) and seen[-1].shape == logits.shape and torch.equal(seen[-1], logits)
