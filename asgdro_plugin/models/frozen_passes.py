"""A pass with no gradient through weights that never change, by the quickest way that this CPU has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asgdro_plugin.models import products

LEAST_TOKENS = 128  # On fewer, PyTorch's fused attention is the quicker.
LAYERS_AFTER_ATTENTION = 3
SAME_OUTPUT = 2e-5  # As a share of the largest


@contextmanager
def frozen_pass(
    device: torch.device, precision: str, *, is_quick: bool, for_first_token: Sequence[Tensor] = ()
) -> Iterator[None]:
    """``for_first_token`` are the weights of layers whose other outputs nothing reads."""
    rounds = precision == "bfloat16"
    has_gain = rounds or for_first_token or products.gains_from_onednn()
    is_quick = is_quick and bool(has_gain) and device.type == "cpu" and not torch.compiler.is_compiling()
    with (
        torch.no_grad(),
        torch.autocast(device.type, torch.bfloat16) if rounds else nullcontext(),
        _Shortcuts(rounds, for_first_token) if is_quick else nullcontext(),
    ):
        yield


class _Shortcuts(TorchFunctionMode):
    """In bfloat16 it gives what autocast would."""

    def __init__(self, rounds: bool, for_first_token: Sequence[Tensor]) -> None:
        super().__init__()
        self._rounds, self._narrowed = rounds, set(map(id, for_first_token))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs:
            return self._linear(*args)
        if func is F.scaled_dot_product_attention and len(args) >= 3 and products.gains_from_onednn():
            return self._attention(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if id(weight) in self._narrowed:
            x = x[:, :1]
        if self._rounds and weight.ndim == 2 <= x.ndim and x.numel():
            return products.rounded_linear(x, weight, bias)
        return products.linear(x, weight, bias, is_fixed=True)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        """PyTorch's fused kernel multiplies through the slow library."""
        has_options = any(more) or any(each for name, each in named.items() if name != "scale")
        if attn_mask is None and not has_options and query.shape == key.shape == value.shape:
            scale: float = named.get("scale") or query.shape[-1] ** -0.5
            if self._rounds and products.has_bfloat16():
                return ((query * scale) @ key.mT).softmax(-1) @ value
            is_plain = query.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
            if is_plain and query.ndim == 4 and query.shape[2] >= LEAST_TOKENS:
                heads = zip(query, key * scale, value, strict=True)
                return torch.stack([_by_convolutions(*each) for each in heads]).transpose(1, 2)
        return F.scaled_dot_product_attention(query, key, value, attn_mask, *more, **named)


def _by_convolutions(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """One example's attention, from (heads, tokens, size) to (tokens, heads, size). A head is a group."""

    def by_head(rows: Tensor, weights: Tensor) -> Tensor:
        pixels = rows.reshape(1, tokens, 1, -1).permute(0, 3, 1, 2)
        kernels = weights.reshape(-1, weights.shape[-1], 1, 1)
        product = torch.mkldnn_convolution(pixels, kernels, None, (0, 0), (1, 1), (1, 1), heads)
        return product.permute(0, 2, 3, 1).reshape(tokens, heads, -1)

    heads, tokens, _ = query.shape
    return by_head(by_head(query.transpose(0, 1), key).softmax(-1), value.mT)


class _Noting(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and args[0].ndim == 3 and args[0].shape[1] > 1:
            self.weights.append(args[1])
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def layers_for_first_token(run: Callable[[], Tensor]) -> list[Tensor]:
    """Where the features are a class token, the last layers need see no other. They are found by trial."""
    with _Noting() as noted:
        expected = run()
    last: list[Tensor] = noted.weights[-LAYERS_AFTER_ATTENTION:]
    with suppress(Exception), _Shortcuts(False, last):  # Any other use of the tokens fails in its own way.
        found = run() if last else expected
        if (
            found.shape == expected.shape
            and (found - expected).abs().max() <= SAME_OUTPUT * expected.abs().max()
        ):
            return last
    return []
