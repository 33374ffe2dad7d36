"""Quicker matrix products on a CPU, for the length of a call and in the calling thread alone.

On AMD's CPUs with AVX-512, PyTorch's default library runs at under half the rate of oneDNN, which it ships
too. The public way there, a 1×1 convolution, gains only half as much on short inputs, so we call the
operator that ``torch.compile`` uses. The choice never depends on a timing, so a run repeats exactly.
"""

import platform
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

LEAST_WIDTH, LEAST_MULTIPLICATIONS = 64, 2**22  # Below these, a call costs more than it saves.
LEAST_WEIGHTS = 2**20
_prepared: Any = WeakIdKeyDictionary()
"""For each fixed weight, its copies in oneDNN's own layout."""


@cache
def gains_from_onednn() -> bool:
    about = platform.processor() if platform.system() == "Windows" else ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        about = file.read(200)
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_both and "AuthenticAMD" in about and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def has_bfloat16() -> bool:
    """Whether this CPU multiplies in it, and does not only convert."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def suits(network: nn.Module) -> bool:
    """A layer that recomputes its pass would do so outside ``Products``, and find other saved tensors."""
    layers = list(network.modules())
    if any(
        getattr(each, name, False)
        for each in layers
        for name in ("gradient_checkpointing", "grad_checkpointing")
    ):
        return False
    weights = (
        each.weight for each in layers if type(each) is nn.Linear and min(each.weight.shape) >= LEAST_WIDTH
    )
    return gains_from_onednn() and sum(weight.numel() for weight in weights) >= LEAST_WEIGHTS


class Products(TorchFunctionMode):
    """Sends large linear layers in float32 to oneDNN, forwards and backwards."""

    def __init__(self, *, are_fixed: bool = False) -> None:
        """``are_fixed`` promises that weights without a gradient never change, so copies may be kept."""
        super().__init__()
        self._are_fixed = are_fixed

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs:
            return linear(*args, is_fixed=self._are_fixed)
        return func(*args, **(kwargs or {}))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, is_fixed: bool) -> Tensor:
    if not (gains_from_onednn() and _is_worth_it(x, weight)):
        return F.linear(x, weight, bias)
    is_fixed = is_fixed and _is_fixed(weight)
    if torch.is_grad_enabled():
        product: Tensor = _Linear.apply(x, weight, bias, is_fixed, False)
        return product
    return _product(x, _copy_of(weight) if is_fixed else weight, bias)


def _is_worth_it(x: Tensor, weight: Tensor) -> bool:
    is_plain = (
        type(x) is Tensor
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.layout == torch.strided
    )
    is_large = weight.ndim == 2 <= x.ndim and min(weight.shape) >= LEAST_WIDTH
    return (
        is_plain
        and is_large
        and x.numel() * len(weight) >= LEAST_MULTIPLICATIONS
        and not torch.is_autocast_enabled("cpu")
    )


def _is_fixed(weight: Tensor) -> bool:
    return isinstance(weight, nn.Parameter) and not weight.requires_grad


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


def _copy_of(weight: Tensor, dtype: torch.dtype = torch.float32, *, is_transposed: bool = False) -> Tensor:
    copies = _prepared.setdefault(weight, {})
    key = (dtype, is_transposed, weight.data_ptr(), weight._version)
    if key not in copies:
        plain = (weight.T if is_transposed else weight).detach().to(dtype).contiguous()
        copies[key] = torch.ops.mkldnn._reorder_linear_weight(plain, None)
    copy: Tensor = copies[key]
    return copy


class _Linear(torch.autograd.Function):
    """``x @ weight.T + bias``, or with ``weight`` itself. Its backward pass is made of the same."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, is_fixed: bool, is_transposed: bool
    ) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        ctx.form = is_fixed, is_transposed
        if is_fixed:
            return _product(x, _copy_of(weight, is_transposed=is_transposed), bias)
        return _product(x, weight.T if is_transposed else weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (is_fixed, is_transposed) = ctx.saved_tensors, ctx.form
        rows = gradient.reshape(-1, gradient.shape[-1])
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_x = _Linear.apply(gradient, weight, None, is_fixed, not is_transposed)
        if ctx.needs_input_grad[1]:
            inputs = x.reshape(-1, x.shape[-1]).contiguous()
            left, right = (inputs, rows.contiguous()) if is_transposed else (rows, inputs)
            of_weight = _Linear.apply(left.T, right, None, False, True)
        if ctx.needs_input_grad[2]:
            of_bias = rows.sum(0)
        return of_x, of_weight, of_bias, None, None


def rounded_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A fixed layer in bfloat16, with no gradient."""
    x, bias = x.bfloat16(), None if bias is None else bias.bfloat16()
    if has_bfloat16():
        return _product(x, _copy_of(weight, torch.bfloat16) if _is_fixed(weight) else weight.bfloat16(), bias)
    with torch.autocast("cpu", enabled=False):  # The same numbers, at the speed of float32
        return F.linear(
            x.float(), weight.bfloat16().float(), None if bias is None else bias.float()
        ).bfloat16()


def quick_products(*, is_on: bool, are_fixed: bool = False) -> AbstractContextManager[Any]:
    return Products(are_fixed=are_fixed) if is_on and gains_from_onednn() else nullcontext()
