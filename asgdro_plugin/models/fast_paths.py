"""Quicker ways to call a network, each equal to the plain call up to rounding.

None changes the network, so its checkpoints and its parameters' layout stay the usual ones.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.models.batch_norm_paths import Fold, find_folds, folding
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.models.networks import batch_norms
from asgdro_plugin.models.products import quick_products

PROBE_BATCH = 2


@dataclass(frozen=True)
class FastPaths:
    """Which of them suit a network."""

    channels_last: bool = False
    one_pixel_convolutions: bool = False
    splits_batch_norm: bool = False
    folds: tuple[Fold, ...] = ()
    products: bool = False

    @classmethod
    def of(cls, network: nn.Module, input_shape: Sequence[int]) -> "FastPaths":
        """Found by trial calls, since a host's network may be anything."""
        if len(input_shape) != 3 or not any(isinstance(layer, nn.Conv2d) for layer in network.modules()):
            return cls()
        images = next(network.parameters()).new_zeros(PROBE_BATCH, *input_shape)
        calls: list[tuple[nn.Module, Tensor]] = []
        with ExitStack() as held:
            for layer in batch_norms(network):
                held.enter_context(layer.register_forward_pre_hook(lambda m, x: calls.append((m, x[0]))))
            convolutions = OnePixelConvolutions()
            try:
                with evaluating(network), torch.no_grad(), convolutions:
                    network(images.contiguous(memory_format=torch.channels_last))
            except Exception:  # Such as `view` on a map that is not contiguous.
                return cls()
        if not {layer for layer, _ in calls} <= set(network.modules()):  # DataParallel calls copies.
            return cls()
        sees_whole_examples = all(x.ndim == 4 and len(x) == PROBE_BATCH for _, x in calls)
        is_shared = any(count > 1 for count in Counter(layer for layer, _ in calls).values())
        with evaluating(network), torch.inference_mode(False), torch.no_grad():
            folds = find_folds(network, images[:1]) if calls else ()
        return cls(True, convolutions.were_found, sees_whole_examples and not is_shared, folds)

    def laid_out(self, images: Tensor) -> Tensor:
        """Each convolution follows its input's layout. A GPU is known to gain only in half precision."""
        gains = self.channels_last and (
            images.is_cpu or (images.is_cuda and torch.is_autocast_enabled("cuda"))
        )
        return images.contiguous(memory_format=torch.channels_last) if gains and images.ndim == 4 else images

    def call(self, network: nn.Module, images: Tensor) -> Tensor:
        if self == NO_FAST_PATHS:
            plain: Tensor = network(images)
            return plain
        # The first two trade arithmetic for more and smaller operations, which is known to pay only on a CPU.
        with (
            OnePixelConvolutions() if self.one_pixel_convolutions and images.is_cpu else nullcontext(),
            folding(network, self.folds, len(images)) if self.folds and images.is_cpu else nullcontext(),
            quick_products(is_on=self.products),
        ):
            outputs: Tensor = network(self.laid_out(images))
        return outputs


NO_FAST_PATHS = FastPaths()


class OnePixelConvolutions(TorchFunctionMode):
    """A convolution with one output pixel is a linear layer over those taps that touch the input.

    On small images that is a ResNet's whole last stage, where eight taps in nine see only padding.
    """

    were_found = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) == 7 and (output := _as_linear(*args)) is not None:
            self.were_found = True
            return output
        return func(*args, **(kwargs or {}))


def _as_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor | None:
    is_usual = all(isinstance(pair, tuple) and len(pair) == 2 for pair in (stride, padding))
    if not (is_usual and x.ndim == 4 and groups == 1 and dilation == (1, 1)):
        return None
    pixels, taps = [], []
    for size, kernel, step, pad in zip(x.shape[2:], weight.shape[2:], stride, padding, strict=True):
        if not 0 <= size + 2 * pad - kernel < step or pad >= kernel:
            return None
        seen = min(size, kernel - pad)
        pixels.append(slice(seen))
        taps.append(slice(pad, pad + seen))
    flat = F.linear(x[:, :, pixels[0], pixels[1]].flatten(1), weight[:, :, taps[0], taps[1]].flatten(1), bias)
    return flat[:, :, None, None]


def compiled_call(network: nn.Module, *inputs: Any) -> Tensor:
    """The network is not wrapped, so its checkpoints have the same keys with and without."""
    with naming_compile_failures():
        return _compiled()(network, *inputs)


@contextmanager
def naming_compile_failures() -> Iterator[None]:
    """For backward passes too, which are compiled when they first run."""
    from torch._dynamo.exc import TorchDynamoException

    try:
        yield
    except TorchDynamoException as error:
        raise UserError(
            f"torch.compile failed ({first_line(getattr(error, 'inner_exception', error))}). It needs a C++ "
            "compiler, and on a GPU a Triton that supports it. Install them, or switch compile off."
        ) from error


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(lambda network, *inputs: network(*inputs))
