"""Two ways to spend less on batch norm. Each replaces some layers' ``forward`` for the length of a call."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError


def normalising_apart(layers: Sequence[nn.Module], sizes: list[int]) -> AbstractContextManager[None]:
    """Make one call of the network equal to a call for each run of examples, of the given sizes."""
    return replacing_forward({layer: partial(_run_by_run, layer.forward, sizes) for layer in layers})


def _run_by_run(forward: Callable[[Tensor], Tensor], sizes: list[int], x: Tensor) -> Tensor:
    return torch.cat([forward(run) for run in x.split(sizes)])


class Fold(NamedTuple):
    """A convolution whose output goes to one batch norm and nowhere else, both by their names."""

    convolution: str
    norm: str
    outputs_per_example: int


class _Sealed:
    """A folded convolution's output. It is normalised already, so any reader but its batch norm must fail."""

    def __init__(self, normalised: Tensor) -> None:
        self._normalised = normalised

    def opened(self) -> Tensor:
        return self._normalised

    @staticmethod
    def _refuse(*arguments: Any, **named: Any) -> NoReturn:
        raise UserError(
            "This network reads a convolution's output beside its frozen batch norm, so the two cannot be "
            'merged. Set "fast_paths": false.'
        )

    __torch_function__ = __getattr__ = _refuse


def find_folds(network: nn.Module, images: Tensor) -> tuple[Fold, ...]:
    """By two calls in eval mode: one finds the pairs, and one tries them."""
    names = {layer: name for name, layer in network.named_modules()}
    calls: Counter[nn.Module] = Counter()
    made: dict[Tensor, tuple[nn.Module, int]] = {}
    pairs: dict[nn.Module, tuple[nn.Module, int]] = {}

    def note(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        calls[layer] += 1
        if type(layer) is nn.Conv2d:
            made[output] = (layer, output._version)
        elif inputs[0] in made and made[inputs[0]][1] == inputs[0]._version:
            pairs[made[inputs[0]][0]] = (layer, output[0].numel())

    with ExitStack() as hooks:
        for layer in (layer for layer in names if type(layer) in (nn.Conv2d, nn.BatchNorm2d)):
            hooks.enter_context(layer.register_forward_hook(note))
        network(images)
    folds = tuple(
        Fold(names[first], names[norm], size)
        for first, (norm, size) in pairs.items()
        if calls[first] == calls[norm] == 1
    )
    try:
        with folding(network, folds, examples=sys.maxsize):
            network(images)
    except Exception:  # Something else read a sealed output.
        return ()
    return folds


def folding(network: nn.Module, folds: Sequence[Fold], examples: int) -> AbstractContextManager[None]:
    """With fixed statistics, scale the convolution's weights instead of its output, where they are fewer."""
    forwards: dict[nn.Module, Callable[[Any], Any]] = {}
    layers = dict(network.named_modules()) if folds else {}
    for fold in folds:
        convolution, norm = layers.get(fold.convolution), layers.get(fold.norm)
        if (
            type(convolution) is nn.Conv2d
            and type(norm) is nn.BatchNorm2d
            and not (norm.training or norm.running_var is None)
            and examples * fold.outputs_per_example > convolution.weight.numel()
            and not (_is_watched(convolution) or _is_watched(norm))
        ):
            forwards |= {convolution: partial(_folded, convolution, norm), norm: _Sealed.opened}
    return replacing_forward(forwards)


def _is_watched(layer: nn.Module) -> bool:
    """A hook would see other values than it expects."""
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)


def _folded(convolution: nn.Conv2d, norm: Any, x: Tensor) -> _Sealed:
    scale = (norm.running_var + norm.eps).rsqrt()
    shift = -norm.running_mean if convolution.bias is None else convolution.bias - norm.running_mean
    if norm.weight is not None:
        scale = scale * norm.weight
    bias = shift * scale if norm.bias is None else shift * scale + norm.bias
    return _Sealed(convolution._conv_forward(x, convolution.weight * scale[:, None, None, None], bias))


@contextmanager
def replacing_forward(forwards: Mapping[nn.Module, Callable[[Any], Any]]) -> Iterator[None]:
    replaced = {layer: vars(layer).get("forward") for layer in forwards}
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer, earlier in replaced.items():
            del layer.forward
            if earlier:
                vars(layer)["forward"] = earlier
