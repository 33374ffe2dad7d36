"""SWAD's average. A stretch is the steps from one look at the validation loss to the next."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

log = logging.getLogger(__name__)


class Window(NamedTuple):
    """Which stretches are averaged.

    It counts as the authors' code does, since the published figures come from that. Unlike their paper, it
    reaches back before the least loss, and may count a stretch twice.
    """

    converge: int
    tolerance: int
    ratio: float

    def stretches(self, losses: Sequence[float], *, is_over: bool) -> list[int]:
        """From each stretch's closing loss. A longer run only ever adds to the list."""
        starts = range(len(losses) - self.converge + 1)
        least = next((i for i in starts if losses[i] == min(losses[i : i + self.converge])), None)
        if least is None:
            return [len(losses) - 1] if is_over else []
        known_at = least + self.converge - 1
        limit = (1 + self.ratio) * fmean(losses[least : known_at + 1])

        first = self._oldest(known_at)
        early = range(first, min(first + self.tolerance - self.converge, known_at) + 1)
        first_low = max((i + 1 for i in early if losses[i] > limit), default=first)
        taken = list(range(first_low + 1, early.stop))
        for latest in range(known_at + 1, len(losses)):
            oldest = self._oldest(latest)
            if oldest >= least:
                if min(losses[oldest : latest + 1]) > limit:
                    return taken
                taken.append(oldest)
        if not is_over:
            return taken
        remaining = range(self._oldest(len(losses) - 1) + 1, len(losses))
        return taken + [i for i in remaining if min(losses[i:]) <= limit] or [least]

    def _oldest(self, latest: int) -> int:
        return max(0, latest - self.tolerance + 1)


@dataclass
class _Mean:
    count: int = 0
    values: list[Tensor] = field(default_factory=list)

    def add(self, values: Sequence[Tensor]) -> None:
        self.count += 1
        if self.count == 1:
            self.values = [each.clone() for each in values]
        else:  # A resumed run's come from the CPU.
            self.values = [own.to(each.device) for own, each in zip(self.values, values, strict=True)]
            torch._foreach_lerp_(self.values, list(values), 1 / self.count)


class LossValley(nn.Module):
    """It keeps the latest stretches' means on the CPU, until it is known whether they count."""

    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window = window
        self._clear()

    def _clear(self) -> None:
        self._stretch, self._total = _Mean(), _Mean()
        self._ends: list[int] = []
        self._losses: list[float] = []
        self._latest: dict[int, list[Tensor]] = {}

    def follow(self, network: nn.Module) -> None:
        self._stretch.add(_weights_of(network))

    def end_stretch(self, step: int, loss: float) -> None:
        number = len(self._losses)
        self._latest[number] = [each.cpu() for each in self._stretch.values]
        self._latest.pop(number - self._window.tolerance, None)
        self._stretch = _Mean()
        self._ends.append(step)
        self._losses.append(loss)
        self._take_in(is_over=False)

    def settle(self, network: nn.Module) -> None:
        """Give the network the average, and keep nothing."""
        taken = self._take_in(is_over=True)
        for weight, mean in zip(_weights_of(network), self._total.values, strict=True):
            weight.copy_(mean)
        first = self._ends[min(taken) - 1] + 1 if min(taken) else 0
        log.info("SWAD averages the weights of steps %d to %d.", first, self._ends[max(taken)])
        self._clear()

    def _take_in(self, *, is_over: bool) -> list[int]:
        taken = self._window.stretches(self._losses, is_over=is_over)
        for number in taken[self._total.count :]:
            self._total.add(self._latest[number])
        return taken

    def get_extra_state(self) -> dict[str, Any]:
        means = {"stretch": vars(self._stretch), "total": vars(self._total)}
        return {**means, "ends": self._ends, "losses": self._losses, "latest": self._latest}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = deepcopy(state)
        self._stretch, self._total = _Mean(**state["stretch"]), _Mean(**state["total"])
        self._ends, self._losses, self._latest = state["ends"], state["losses"], state["latest"]


def _weights_of(network: nn.Module) -> list[Tensor]:
    return [weight.detach() for weight in network.parameters()]
