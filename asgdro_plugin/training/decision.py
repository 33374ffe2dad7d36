"""``Decision``: what validation data adds to a network's logits. It is part of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.data.grouped import GroupedData, Role
from asgdro_plugin.training.calibration import fit_calibration
from asgdro_plugin.training.smoothing import Validation, best_offsets, smoothed_score


@dataclass(frozen=True)
class Decision:
    """Plain data, which checkpoints store. With nothing set, it changes nothing."""

    offsets: Sequence[float] = ()
    scale: float = 1.0
    biases: Sequence[float] = ()
    """These two calibrate the logits, once the offsets are in them."""

    def shifted(self, logits: Tensor) -> Tensor:
        return logits + logits.new_tensor(self.offsets) if self.offsets else logits

    def calibrated(self, shifted: Tensor) -> Tensor:
        return (self.scale * shifted.double() + torch.tensor(self.biases, dtype=torch.float64)).softmax(1)


@dataclass(frozen=True)
class Decider:
    """Fits a checkpoint's decision to the validation splits, and scores it for selection."""

    data: GroupedData
    smooths: bool
    shifts: bool

    @classmethod
    def of(cls, algorithm: Algorithm, data: GroupedData) -> "Decider | None":
        """None where there is nothing to fit. A user's own data is always calibrated."""
        is_wanted = algorithm.smoothed_selection or algorithm.class_offsets or data.task.schema is not None
        if data.task.is_regression or not (is_wanted and data.with_role(Role.VALIDATION)):
            return None
        return cls(data, algorithm.smoothed_selection, algorithm.class_offsets)

    def __call__(self, logits: Mapping[str, Tensor]) -> tuple[Decision, float | None]:
        """``logits`` are by split. The score is None unless it is to select."""
        validation = self._validation(logits)
        offsets = best_offsets(validation) if self.shifts else np.zeros(len(self.data.task.class_names))
        scale, biases = fit_calibration(validation)
        decision = Decision(
            offsets.tolist() if self.shifts else (), scale, (biases - scale * offsets).tolist()
        )
        return decision, smoothed_score(validation, offsets) if self.smooths else None

    def _validation(self, logits: Mapping[str, Tensor]) -> Validation:
        parts: list[Any] = []
        for name, outputs in logits.items():
            split, known = self.data.evaluation[name].labelled()
            every_group = self.data.every_group  # Validation may have groups that training lacks.
            groups = every_group()[0][split.rows] if every_group else split.groups.numpy()
            weights = np.ones(len(split)) if split.weights is None else split.weights
            parts.append((outputs[known].double().numpy(), split.targets.numpy(), groups, weights))
        values, labels, groups, weights = map(np.concatenate, zip(*parts, strict=True))
        return Validation(values, labels, np.unique(groups, return_inverse=True)[1], weights)
