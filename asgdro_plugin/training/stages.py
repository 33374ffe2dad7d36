"""Moving through an algorithm's stages, and finding the way back to one on a resume."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch

from asgdro_plugin.algorithms.base.schedule import Stage
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.errors import UserError
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.devices import random_state, restore_random_state


@dataclass
class Stages:
    """The code between two stages may do anything, so a resume runs it again on the state that it saw."""

    stages: Iterator[Stage]
    method: Method
    steps: int
    seed: int
    device: torch.device

    def __post_init__(self) -> None:
        self.ends: list[dict[str, Any]] = []
        self.stages = iter(self.stages)  # It may be a list.
        self._current, self._start = self._next(), 0

    def at(self, step: int) -> Stage:
        while self._current and self._current.until <= step:
            self._advance()
        if not self._current or self._current.until > self.steps:
            raise UserError(f"The stages do not end at step {self.steps}. End the last at schedule.steps.")
        return self._current

    def start_of_last(self, step: int) -> int | None:
        """The first step of the last stage, or None while an earlier one runs."""
        return self._start if self.at(step).until >= self.steps else None

    def finish(self) -> None:
        """Run what follows the last step. It is saved with that step, so it is never run again."""
        if self._next():
            raise UserError("A stage comes after the run's last step. Raise --steps, or shorten a stage.")

    def replay(self, ends: list[dict[str, Any]]) -> None:
        for end in ends[len(self.ends) :]:
            self.method.load_state_dict(end["model"])
            self.method.load_training_state(end)
            self._advance()

    def _advance(self) -> None:
        self.ends.append(deepcopy({"model": self.method.state_dict(), **self.method.training_state()}))
        self._start = math.ceil(self._current.until) if self._current else self._start
        self._current = self._next()

    def _next(self) -> Stage | None:
        before = random_state(self.device)
        # A fit on the CPU must leave the generators of the caller's GPUs alone.
        seed = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        seed(seed_hash(self.seed, "stage", len(self.ends)))
        try:
            return next(self.stages, None)
        finally:
            restore_random_state(before, self.device)
