"""Weights that move with a model but are neither trained nor saved, and a backbone that is partly such."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.blocks import last_blocks
from asgdro_plugin.models.frozen_passes import frozen_pass, layers_for_first_token

FEATURES = "features"


@contextmanager
def same_in_every_job() -> Iterator[None]:
    """For building frozen weights that are random, so that jobs can share a cache and checkpoints."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield


def standardised(features: Tensor) -> Tensor:
    """Each example's by itself, so that one learning rate suits a head on any backbone."""
    return F.layer_norm(features, features.shape[1:])


class Identity(NamedTuple):
    """What a frozen model is known by, as two hashes."""

    weights: str
    """A checkpoint holds it."""
    features: str
    """It also covers whatever else changes the features, and keys the cache."""

    @classmethod
    def of(cls, digest: bytes, description: str) -> "Identity":
        return cls(digest.hex(), hashlib.sha256(digest + description.encode()).hexdigest()[:32])


class Frozen(nn.Module):
    """Its state is ``identity``, a hash of the weights, which loading verifies."""

    identity: Tensor
    model: Any
    is_quick = True
    """Its method turns this off with ``fast_paths``."""
    _for_first_token: list[Tensor] | None = None

    def __init__(self, model: nn.Module | None, known_as: Identity, precision: str, refusal: str) -> None:
        """Without ``model``, a subclass supplies that on first use."""
        super().__init__()
        if model is not None:
            vars(self)["model"] = model  # Not a submodule, so it stays in eval mode and out of state_dict.
        self.register_buffer(
            "identity", torch.tensor(list(bytes.fromhex(known_as.weights)), dtype=torch.uint8)
        )
        self.known_as, self.precision, self.dtype, self._refusal = known_as, precision, torch.float32, refusal

    def passing(self) -> AbstractContextManager[None]:
        """Around a pass of the model with no gradient."""
        device, last = self.identity.device, self._for_first_token or ()
        return frozen_pass(device, self.precision, is_quick=self.is_quick, for_first_token=last)

    def find_shortcuts(self, encode: Callable[[], Tensor]) -> None:
        """Before many passes on a CPU. ``encode`` makes one, on an example."""
        if self._for_first_token is None:
            self.model  # noqa: B018  It may load now, which is no part of the trial.
            precision, self.precision, self.is_quick = self.precision, "float32", False
            try:
                self._for_first_token = layers_for_first_token(encode)
            finally:
                self.precision, self.is_quick = precision, True

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen":
        if "model" in vars(self):
            self.model._apply(fn)
        self.dtype = fn(torch.zeros(0, dtype=self.dtype, device=self.identity.device)).dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        state, prefix, *_ = arguments
        saved = state.get(f"{prefix}identity")
        if saved is not None and saved.tolist() != self.identity.tolist():
            raise UserError(self._refusal)
        super()._load_from_state_dict(*arguments)


class WhollyFrozen(Frozen):
    """A backbone with no parameter. It takes inputs, or what ``frozen_part`` made of them."""

    blocks, needs_tokens = 0, False

    def __init__(self, model: nn.Module | None, known_as: Identity, name: str, precision: str) -> None:
        refusal = (
            f"This checkpoint was trained on other frozen weights than {name!r} has here. "
            "Use the backbone, pretrained and trainable_blocks that it was trained with."
        )
        super().__init__(model, known_as, precision, refusal)
        self.name = name

    def encode(self, inputs: Any) -> Tensor:
        model = self.model  # It may load now, which is no part of the pass.
        with self.passing():
            return self._frozen_pass(model, inputs).to(self.dtype)

    def _frozen_pass(self, model: nn.Module, inputs: Any) -> Tensor:
        return standardised(model(inputs).to(self.dtype))

    def frozen_part(self, inputs: Any) -> Mapping[str, Tensor]:
        if isinstance(inputs, Mapping) and FEATURES in inputs:
            return inputs
        return {**(inputs if self.needs_tokens else {}), FEATURES: self.encode(inputs)}

    def forward(self, inputs: Any) -> Tensor:
        is_raw = not (isinstance(inputs, Mapping) and FEATURES in inputs)
        # A gradient for the inputs, or a map of a frozen layer, needs the whole pass.
        is_whole = is_raw and ("whole" in self._modules or getattr(inputs, "requires_grad", False))
        return standardised(self.model(inputs)) if is_whole else self._trained_part(self.frozen_part(inputs))

    def _trained_part(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return inputs[FEATURES]

    def expose(self) -> None:
        """Show every layer under its own name, for analysis."""
        self.whole = self.model


class PartlyFrozen(WhollyFrozen):
    """A backbone whose last blocks are its only parameters."""

    def __init__(
        self, model: nn.Module, name: str, precision: str, blocks: int, probe: Any, carrier: Any, reading: str
    ) -> None:
        """``probe`` is a batch of two inputs. ``carrier`` is one other image, or as many other texts."""
        cut, later = last_blocks(model, blocks, probe, carrier)
        super().__init__(model, identity_of(model, reading, later), name, precision)
        self.trained = nn.ModuleDict({part.replace(".", "/"): model.get_submodule(part) for part in later})
        model.requires_grad_(False)
        self.trained.requires_grad_(True)
        self.blocks, self.needs_tokens = blocks, isinstance(probe, Mapping)
        self._cut, self._carrier = cut, carrier

    def _frozen_pass(self, model: nn.Module, inputs: Any) -> Tensor:
        return self._cut.before(inputs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # It would not notice that a hook is new.
    def _trained_part(self, inputs: Mapping[str, Tensor]) -> Tensor:
        hidden, tokens = inputs[FEATURES], {name: part for name, part in inputs.items() if name != FEATURES}
        return standardised(self._cut.after(hidden, tokens or self._carrier.to(hidden)))

    def expose(self) -> None:
        del self.trained
        super().expose()


def identity_of(model: nn.Module, reading: str, trained: Sequence[str] = ()) -> Identity:
    """``reading`` is what its repository states beside the weights, and ``trained`` names submodules."""
    parts = (model.get_submodule(name).state_dict(keep_vars=True) for name in trained)
    moving = {id(tensor) for part in parts for tensor in part.values()}
    fixed = [tensor for tensor in model.state_dict(keep_vars=True).values() if id(tensor) not in moving]
    # Without their names, which change between a library's releases.
    digests = sorted(hashlib.sha256(tensor.detach().contiguous().numpy()).digest() for tensor in fixed)
    hooks = [hook for layer in model.modules() for hook in layer._forward_pre_hooks.values()]
    configs = [
        _without_place(vars(layer).get("config")) for layer in model.modules() if "config" in vars(layer)
    ]
    digest = hashlib.sha256(b"".join(digests) + reading.encode()).digest()
    return Identity.of(digest, repr([model, trained, hooks, configs[:1], "standardised"]))


def _without_place(config: Any) -> dict[str, Any]:
    """A transformers model's settings, less where it came from."""
    settings = config.to_dict() if hasattr(config, "to_dict") else {}
    return {
        name: value
        for name, value in settings.items()
        if name not in ("_name_or_path", "transformers_version")
    }
