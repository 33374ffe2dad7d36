"""Finding where a network's last blocks begin, and running it up to there or from there.

A block is found by trial, so any architecture will do: it is a listed layer through whose input alone
everything before it reaches the output.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.batch_norm_paths import replacing_forward

LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
SAME_OUTPUT = 1e-3  # As a share of the difference between two inputs' outputs


class _Reached(Exception):
    """Ends a pass at a block, with that block's input."""


def _stop(block: nn.Module, arguments: tuple[Any, ...]) -> None:
    raise _Reached(arguments[0])


def _passed_on(hidden: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden


def _passed_on_in_tuple(hidden: Tensor, *_: Any, **__: Any) -> tuple[Tensor]:
    return (hidden,)


@dataclass(frozen=True)
class Cut:
    network: nn.Module
    block: nn.Module
    idle: Mapping[nn.Module, Any] = field(default_factory=dict)
    """Earlier layers that keep their input's shape, with what stands in for each once its work is known."""

    def before(self, inputs: Any) -> Tensor:
        try:
            with self.block.register_forward_pre_hook(_stop):
                self.network(inputs)
        except _Reached as reached:
            hidden: Tensor = reached.args[0]
        return hidden

    def after(self, hidden: Tensor, carrier: Any) -> Tensor:
        """``carrier`` drives the network's own code to the block: any one image, or the texts' tokens."""
        swap = self.block.register_forward_pre_hook(lambda _, arguments: (hidden.clone(), *arguments[1:]))
        with swap, replacing_forward(self.idle):
            outputs: Tensor = self.network(carrier)
        return outputs


@torch.no_grad()
def last_blocks(network: nn.Module, count: int, inputs: Any, carrier: Any) -> tuple[Cut, list[str]]:
    """The cut before the last ``count`` blocks, and the names of all that runs after it. Pass eval mode."""
    calls, stand_ins = _trace(network, inputs)
    expected = network(inputs)
    tolerance = SAME_OUTPUT * (expected - network(carrier)).abs().max()

    def holds(cut: Cut) -> bool:
        with suppress(Exception):  # A layer inside a residual branch fails in any number of ways.
            outputs = cut.after(cut.before(inputs), carrier)
            return outputs.shape == expected.shape and bool((outputs - expected).abs().max() <= tolerance)
        return False

    listed = {
        layer for parent in network.modules() if isinstance(parent, LISTS) for layer in parent.children()
    }
    once = [
        layer
        for layer, times in Counter(calls).items()
        if times == 1 and any(True for _ in layer.parameters())
    ]
    composite = [layer for layer in once if layer in listed and any(True for _ in layer.children())]
    blocks: list[nn.Module] = []
    for layer in reversed(composite or [each for each in once if isinstance(each, nn.Conv2d | nn.Linear)]):
        if len(blocks) < count and set(layer.modules()).isdisjoint(blocks) and holds(Cut(network, layer)):
            blocks.append(layer)
    if len(blocks) < count:
        raise UserError(
            f"trainable_blocks is {count}, but the backbone has {len(blocks)} blocks. "
            "Lower it, or set it to null to train everything."
        )
    cut, earlier = Cut(network, blocks[-1]), set(calls[: calls.index(blocks[-1])])
    idle = {
        m: stand_ins[m]
        for m in composite
        if m in earlier and m in stand_ins and cut.block not in set(m.modules())
    }
    quicker = replace(cut, idle=idle)
    return quicker if holds(quicker) else cut, list(_later(network, "", earlier, set(calls)))


def _trace(network: nn.Module, inputs: Any) -> tuple[list[nn.Module], dict[nn.Module, Any]]:
    """The layers in the order in which they start, and a stand-in for each that keeps its input's shape."""
    calls: list[nn.Module] = []
    stand_ins: dict[nn.Module, Any] = {}

    def note(layer: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if arguments and torch.is_tensor(first) and getattr(arguments[0], "shape", None) == first.shape:
            stand_ins[layer] = _passed_on if first is output else _passed_on_in_tuple

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: calls.append(layer)))
            hooks.enter_context(layer.register_forward_hook(note))
        network(inputs)
    return calls, stand_ins


def _later(module: nn.Module, name: str, earlier: set[nn.Module], called: set[nn.Module]) -> Iterator[str]:
    parts = set(module.modules())
    if parts & called and not parts & earlier:
        yield name
    else:
        for own, child in module.named_children():
            yield from _later(child, f"{name}.{own}".lstrip("."), earlier, called)
