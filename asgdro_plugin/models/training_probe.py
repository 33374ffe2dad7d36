"""How a network behaves in training mode, measured so that an unchanged one always gives the same answer.

A copy is called on the CPU, with made-up weights and inputs and with fixed seeds. So the answer depends
neither on the run's device nor on how far it has trained, and is worked out once and not at each checkpoint.
"""

import random
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from asgdro_plugin.models.full_precision import full_precision

Forms = Mapping[str, Tensor]
"""An empty tensor of shape ``(0, *shape of one example)`` for each input. A lone input has the name ""."""
Answer = Mapping[str, Any]
"""Tensors and plain data, for a checkpoint. It is empty where a network has no repeatable answer."""

EXAMPLES = 4
MOST_CALLS, MOST_WORK = 64, 2**30  # Work is calls × weights × the size of an example.
MOST_WEIGHTS_FOR_GRADIENTS = 2**26
# As shares of each value and of the largest. A gradient jumps where rounding tips a ReLU.
TOLERANCES = {"logits": (0.0, 2e-3), "gradient_norms": (0.2, 2e-3)}
GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)


def training_answer(network: nn.Module, forms: Forms) -> Answer:
    """The network's logits and the sizes of its gradients in training mode.

    Each is kept only if a second copy, which rounds differently, repeats it well within its tolerance.
    """
    with suppress(Exception):  # The user's code may refuse made-up values, or the CPU.
        first = _measured(network, forms, roundings=0)
        second = _measured(network, forms, roundings=8)
        repeated = {name: first[name] for name in first if _agree(name, first[name], second[name], 0.1)}
        if "logits" in repeated:
            return {"inputs": dict(forms), "conditions": _conditions(network, forms), **repeated}
    return {}


def answers_differ(saved: Answer, now: Answer) -> bool:
    """Whether both answers exist, were taken under the same conditions, and disagree."""
    if not (saved and now) or saved["conditions"] != now["conditions"]:
        return False
    shared = [name for name in TOLERANCES if name in saved and name in now]
    return not all(_agree(name, saved[name], now[name]) for name in shared)


def is_random_in_eval_mode(network: nn.Module, forms: Forms) -> bool:
    """Whether seeds change its logits. Real weights could hide that, as a last layer of zeros does."""
    with suppress(Exception), _made_up_copy(network) as (copy, generators), torch.no_grad():
        copy.eval()
        logits = [_call(copy, forms, generators, seed) for seed in range(1 + _calls(copy, forms))]
        return not all(torch.allclose(logits[0], other, equal_nan=True) for other in logits[1:])
    return False


def _agree(name: str, first: Tensor, second: Tensor, share_of_tolerance: float = 1.0) -> bool:
    of_each, of_largest = TOLERANCES[name]
    allowed = share_of_tolerance * (of_each * first.abs() + of_largest * first.abs().max())
    return first.shape == second.shape and bool(((first - second).abs() <= allowed).all())


def _measured(network: nn.Module, forms: Forms, roundings: int) -> dict[str, Tensor]:
    with _made_up_copy(network, roundings) as (copy, generators):
        copy.train()
        measured, logits = {}, []
        if _weights(copy) <= MOST_WEIGHTS_FOR_GRADIENTS:
            with torch.enable_grad():
                outputs = _call(copy, forms, generators, seed=0)
                trained = [parameter for parameter in copy.parameters() if parameter.requires_grad]
                slopes = torch.randn_like(outputs)
                gradients = torch.autograd.grad(outputs, trained, slopes, materialize_grads=True)
            norms = [gradient.to_dense().norm() for gradient in gradients]
            measured["gradient_norms"] = torch.stack(norms).float()
            logits.append(outputs.detach())
        with torch.no_grad():
            for seed in range(len(logits), _calls(copy, forms)):
                logits.append(_call(copy, forms, generators, seed))
    return {"logits": torch.stack(logits), **measured}


def _weights(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _calls(network: nn.Module, forms: Forms) -> int:
    """How many seeds to try. A small network gets many, which shows a change in a rare branch's odds."""
    work = _weights(network) * sum(prod(form.shape[1:]) for form in forms.values())
    return max(1, min(MOST_CALLS, MOST_WORK // work))


def _call(network: nn.Module, forms: Forms, generators: list[Any], seed: int) -> Tensor:
    """The logits for the one made-up batch, with every generator at this seed."""
    batch, draws = {}, torch.Generator().manual_seed(0)
    for name, form in forms.items():
        values = torch.rand(EXAMPLES, *form.shape[1:], generator=draws, dtype=torch.float32)
        batch[name] = (values if form.is_floating_point() else values > 0.25).to(form.dtype)
    for generator in generators:
        _seed(generator, seed)
    logits: Tensor = network(batch.get("", batch)).float()
    return logits


@contextmanager
def _made_up_copy(network: nn.Module, roundings: int = 0) -> Iterator[tuple[nn.Module, list[Any]]]:
    """A copy with made-up weights, and the generators that it may draw from. They are restored afterwards."""
    copied: dict[int, Any] = {}
    copy = deepcopy(network, copied)
    named = {tensor: name for name, tensor in (*copy.named_parameters(), *copy.named_buffers())}
    # Any tensor may have been drawn when the network was built. Only a lone number is taken for a setting.
    for part in copied.values():
        if isinstance(part, Tensor) and part not in named and part.numel() > 1:
            _make_up("", part, roundings)
    for tensor, name in named.items():
        _make_up(name, tensor, roundings)
    within_reach = list(copied.values())
    for kind in {type(layer) for layer in copy.modules()}:
        within_reach += getattr(getattr(kind, "forward", None), "__globals__", {}).values()
    generators = [torch.default_generator, random, np.random]
    generators += [part for part in within_reach if issubclass(type(part), GENERATORS)]
    with _isolated(generators):
        yield copy, generators


def _make_up(name: str, tensor: Tensor, roundings: int) -> None:
    """Fill a tensor with values that follow from its name and shape, and that keep a signal alive."""
    values, draws = tensor.detach(), torch.Generator().manual_seed(zlib.crc32(name.encode()))
    if values.dtype == torch.bool:
        values.random_(generator=draws)
    elif not (values.is_floating_point() or values.is_complex()):
        values.zero_()  # It is valid as an index and as a count.
    else:
        if values.ndim > 1:
            high = (6 / max(1, prod(values.shape[1:]))) ** 0.5  # He's initialisation
            low = -high
        elif "bias" in name.rpartition(".")[2]:
            low, high = -0.1, 0.1
        else:
            low, high = 0.25, 0.75  # Valid as a scale, a variance and a probability
        values.uniform_(low, high, generator=draws).mul_(1 + roundings * torch.finfo(values.dtype).eps)


@contextmanager
def _isolated(generators: list[Any]) -> Iterator[None]:
    """Full precision, whatever the caller has set, and no trace in any random stream."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with (
        ExitStack() as restoring,
        torch.random.fork_rng(gpus),
        torch.compiler.set_stance("force_eager"),
        torch.autocast("cpu", enabled=False),
        full_precision(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        for generator in generators:
            if isinstance(generator, np.random.Generator):
                restoring.callback(setattr, generator.bit_generator, "state", generator.bit_generator.state)
            elif hasattr(generator, "getstate"):
                restoring.callback(generator.setstate, generator.getstate())
            else:
                restoring.callback(generator.set_state, generator.get_state())
        yield


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


def _conditions(network: nn.Module, forms: Forms) -> int:
    """A checksum of what shapes an answer beside the network's code.

    Another version of a library may draw in another order, and x86 and ARM draw different dropout masks.
    """
    libraries = {"torch", "numpy", *(type(layer).__module__.partition(".")[0] for layer in network.modules())}
    libraries.discard("asgdro_plugin")
    versions = {
        name: str(sys.modules[name].__version__).partition("+")[0]  # Builds for CPUs and GPUs draw alike.
        for name in sorted(libraries)
        if hasattr(sys.modules.get(name), "__version__")
    }
    mask = torch.empty(64).bernoulli_(0.5, generator=torch.Generator().manual_seed(0))
    shapes = [(name, tuple(form.shape), form.dtype) for name, form in forms.items()]
    return zlib.crc32(repr([versions, mask.tolist(), shapes]).encode())
