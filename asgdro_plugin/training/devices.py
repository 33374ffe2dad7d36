"""Choosing a device, and the random state that goes with it."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.resources import needs_gpu


def pick_device(name: str = "auto") -> torch.device:
    """The named device, tried out and made current, as autocast, pinned memory and compiled kernels need."""
    chosen = best_kind() if name == "auto" else name
    try:
        device = torch.device(chosen)
        if device.index is not None:
            backend = torch.get_device_module(device)
            if hasattr(backend, "set_device"):
                backend.set_device(device)
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = first_line(error).split(". ")[0]
        if name == "auto":
            raise _unusable(chosen, reason) from None
        raise UserError(f"Cannot use --device {name} ({reason}). Leave the flag out, or give cpu.") from None
    return device


def best_kind() -> str:
    if needs_gpu():
        require_cuda()
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def require_cuda() -> None:
    if not torch.cuda.is_available():
        is_built = torch.backends.cuda.is_built()
        reason = "it finds no GPU with a working driver" if is_built else "it is built without"
        raise _unusable("cuda", reason)


def _unusable(kind: str, reason: str) -> UserError:
    return UserError(
        f"This work was given a GPU, but PyTorch {torch.__version__} cannot use {kind} ({reason}). Check the "
        "driver, CUDA_VISIBLE_DEVICES and PyTorch's build. For the CPU, give --device cpu, or launch the "
        "sweep without asking for GPUs."
    )


def seed_torch(seed: int) -> None:
    torch.manual_seed(seed)
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    return state


def restore_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type], device)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
