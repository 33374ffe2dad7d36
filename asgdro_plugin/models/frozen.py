"""Weights that move with a model but are neither trained nor saved, and a backbone that is partly such."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.blocks import last_blocks

FEATURES = "features"


@contextmanager
def same_in_every_job() -> Iterator[None]:
    """For building frozen weights that are random, so that jobs can share a cache and checkpoints."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


class Frozen(nn.Module):
    """Its state is ``identity``, a hash of the weights, which loading verifies."""

    identity: Tensor
    model: Any

    def __init__(self, model: nn.Module, digest: bytes, description: str, refusal: str) -> None:
        """``description`` holds whatever else changes the features."""
        super().__init__()
        vars(self)["model"] = model  # Not a submodule, so it stays in eval mode and out of state_dict.
        self.register_buffer("identity", torch.tensor(list(digest), dtype=torch.uint8))
        self.encoder_key = hashlib.sha256(digest + description.encode()).hexdigest()[:32]
        self._refusal = refusal

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen":
        self.model._apply(fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        state, prefix, *_ = arguments
        saved = state.get(f"{prefix}identity")
        if saved is not None and saved.tolist() != self.identity.tolist():
            raise UserError(self._refusal)
        super()._load_from_state_dict(*arguments)


class PartlyFrozen(Frozen):
    """A backbone whose last blocks, if any, are its only parameters.

    It takes inputs, or what ``frozen_part`` made of them. Each example's outputs are standardised, so that
    one learning rate suits a head on any backbone.
    """

    def __init__(self, model: nn.Module, name: str, blocks: int, probe: Any, carrier: Any) -> None:
        """``probe`` is a batch of two inputs. ``carrier`` is one other image, or as many other texts."""
        if any(isinstance(layer, nn.DataParallel) and layer.device_ids for layer in model.modules()):
            raise UserError(f"{name} cannot be frozen inside DataParallel. Remove that, or trainable_blocks.")
        model.eval()  # On its own line, since DomainBed's networks return None from it.
        cut, later = last_blocks(model, blocks, probe, carrier) if blocks else (None, [])
        trained = nn.ModuleDict({part.replace(".", "/"): model.get_submodule(part) for part in later})
        moving = {id(tensor) for tensor in trained.state_dict(keep_vars=True).values()}
        fixed = [tensor for tensor in model.state_dict(keep_vars=True).values() if id(tensor) not in moving]
        # Without their names, which change between a library's releases.
        digests = sorted(hashlib.sha256(tensor.detach().contiguous().numpy()).digest() for tensor in fixed)
        hooks = [hook for layer in model.modules() for hook in layer._forward_pre_hooks.values()]
        configs = [_without_place(vars(layer).get("config")) for layer in model.children()]
        refusal = (
            f"This checkpoint was trained on other frozen weights than {name!r} has here. "
            "Use the backbone, pretrained and trainable_blocks that it was trained with."
        )
        description = repr([model, later, hooks, configs])
        super().__init__(model, hashlib.sha256(b"".join(digests)).digest(), description, refusal)
        model.requires_grad_(False)
        self.trained, self.name, self.blocks = trained.requires_grad_(True), name, blocks
        self._cut, self._carrier = cut, carrier
        self.needs_tokens = bool(cut) and isinstance(probe, Mapping)

    @torch.no_grad()
    def encode(self, inputs: Any) -> Tensor:
        return self._cut.before(inputs) if self._cut else self.model(inputs)

    def frozen_part(self, inputs: Any) -> Mapping[str, Tensor]:
        if isinstance(inputs, Mapping) and FEATURES in inputs:
            return inputs
        return {**(inputs if self.needs_tokens else {}), FEATURES: self.encode(inputs)}

    def forward(self, inputs: Any) -> Tensor:
        is_raw = not (isinstance(inputs, Mapping) and FEATURES in inputs)
        # A gradient for the inputs, or a map of a frozen layer, needs the whole pass.
        is_whole = is_raw and ("whole" in self._modules or getattr(inputs, "requires_grad", False))
        features = self.model(inputs) if is_whole else self._trained_part(self.frozen_part(inputs))
        return F.layer_norm(features, features.shape[1:])

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # It would not notice that a hook is new.
    def _trained_part(self, inputs: Mapping[str, Tensor]) -> Tensor:
        hidden, tokens = inputs[FEATURES], {name: part for name, part in inputs.items() if name != FEATURES}
        return self._cut.after(hidden, tokens or self._carrier.to(hidden)) if self._cut else hidden

    def expose(self) -> None:
        """Show every layer under its own name, for analysis."""
        del self.trained
        self.whole = self.model


def _without_place(config: Any) -> dict[str, Any]:
    """A transformers model's settings, less where it came from."""
    settings = config.to_dict() if hasattr(config, "to_dict") else {}
    return {
        name: value
        for name, value in settings.items()
        if name not in ("_name_or_path", "transformers_version")
    }
