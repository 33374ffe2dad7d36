"""The ASGDRO step (Kim et al., "Sufficient Invariant Learning for Distribution Shift", CVPR 2025).

    g   = gradient of the batch's mean loss at θ
    ε   = ρ θ² g / (‖θ g‖ + 1e-12)
    L_k = mean loss of group k at θ + ε, or 0 if the batch lacks that group
    q_k ∝ q_k exp(η (L_k + C / √n_k))
    θ   ← the optimiser's step from θ, along the gradient of Σ q_k L_k at θ + ε

ρ = 0 is GroupDRO, one group is ASAM, and both together are ERM.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from asgdro_plugin.core.batch import GroupedBatch, JoinedBatch, LossFunction
from asgdro_plugin.core.buffers import BufferSnapshot, buffer_slots, power_iteration_slots, writable_buffers
from asgdro_plugin.core.gradients import clear_gradients, clip_gradients, gradient_norm, gradient_values
from asgdro_plugin.core.group_weights import GroupWeights
from asgdro_plugin.core.momentum import GradientMomentum, check_fits
from asgdro_plugin.core.options import (
    MAX_GROUPS,
    StepOptions,
    check_setup,
    check_will_step,
    other_parameters,
    trained_parameters,
)
from asgdro_plugin.core.passes import NotFinite, Passes
from asgdro_plugin.core.perturbation import Origin
from asgdro_plugin.core.replicas import replicas_of
from asgdro_plugin.core.tensors import at_least_float32, scale_

STATE_FORMAT_VERSION = 1
Given = tuple[tuple[Any, ...], Any]
"""A batch's parts, and its groups."""


@dataclass(frozen=True)
class StepResult:
    """What one step measured, as detached tensors. The losses of a skipped step are NaN."""

    loss: Tensor
    """``Σ q_k L_k`` at θ + ε, a scalar."""
    group_losses: Tensor
    """``L_k``, shape ``(num_groups,)``."""
    group_weights: Tensor
    """``q`` after the step, shape ``(num_groups,)``."""
    skipped: bool
    """Whether a loss or gradient was not finite, so that nothing changed."""


class ASGDRO:
    """Adaptive sharpness-aware group DRO around any model and optimiser.

    Args:
        model: The module that the loss function calls, or its DistributedDataParallel wrapper.
        optimizer: Stays yours, for schedulers and checkpoints. Its parameters are the ones perturbed.
        num_groups: Group ids run from 0 to ``num_groups - 1``.
        rho: Radius of the perturbation. 0 makes one pass instead of two.
        eta: Step size of the group weights. 0 keeps them equal.
        adjustment: C, which favours small groups. Needs ``group_sizes``.
        group_sizes: Training examples per group. A group of size 0 has weight 0 for good.
        adaptive: Whether ε is scaled by the size of each weight. False is plain SAM.
        perturbation: ``"shared"`` for one ε from the whole batch, ``"per_group"`` for one per group.
            ``"momentum"`` is an approximation that takes ε from the last gradient and makes one pass.
        ascent_fraction: The share of each group's examples in the ascent. Below 1 it is an approximation.
        gradient_matching: SAGM's α. ε loses α g, and the optimiser follows the mean of both gradients.
        micro_batch: The most examples passed to the loss function at once.
        max_grad_norm: Clips the gradient that the optimiser follows, not that of the ascent.
        scaler: A loss scaler, which the step updates. Autocast belongs in the loss function.
        max_groups: The limit on ``num_groups``, which catches example ids passed as group ids.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        num_groups: int,
        *,
        rho: float = 0.2,
        eta: float = 0.01,
        adjustment: float = 0.0,
        group_sizes: Sequence[float] | Tensor | None = None,
        adaptive: bool = True,
        perturbation: Literal["shared", "per_group", "momentum"] = "shared",
        ascent_fraction: float = 1.0,
        gradient_matching: float | None = None,
        micro_batch: int | None = None,
        max_grad_norm: float | None = None,
        scaler: torch.amp.GradScaler | None = None,
        max_groups: int = MAX_GROUPS,
    ) -> None:
        limits = (micro_batch, max_grad_norm, max_groups)
        self.options = StepOptions(
            num_groups,
            rho,
            eta,
            adjustment,
            adaptive,
            perturbation,
            *limits,
            ascent_fraction,
            gradient_matching,
        )
        check_setup(model, optimizer)
        self.optimizer = optimizer
        self.scaler = scaler if scaler is not None and scaler.is_enabled() else None
        self.weights = GroupWeights(num_groups, adjustment, group_sizes)
        self.momentum = GradientMomentum()
        self.share_with(model)
        self._accumulated: list[Given] = []
        self._origin = Origin()
        self._buffers_before = BufferSnapshot()
        self._buffers_after_ascent = BufferSnapshot()
        self._follow(trained_parameters(optimizer)[0])

    @property
    def group_weights(self) -> Tensor:
        """q, shape ``(num_groups,)``. It sums to 1."""
        return self.weights.log_weights.exp().to(self._result_dtype)

    def share_with(self, model: nn.Module) -> None:
        """Take the model's DistributedDataParallel wrapper, if it was made after this step."""
        slices_batches = self.options.micro_batch is not None or self.options.perturbs_each_group
        self._replicas = replicas_of(model, slices_batches=slices_batches)
        self.model = model

    def step(self, losses: LossFunction, *batch: Any, groups: Tensor | Sequence[int]) -> StepResult:
        """Make both passes, update the group weights and call ``optimizer.step()``, or do none of it.

        Args:
            losses: Maps the batch, or a slice of it, to one loss per example.
            *batch: Tensors, or dicts or tuples of them, with examples on the first axis.
            groups: Each example's group id.
        """
        check_will_step(self.optimizer)
        return self._take(losses, (batch, groups), steps_optimizer=True)

    def accumulate(self, *batch: Any, groups: Tensor | Sequence[int]) -> None:
        """Keep a batch for the next step, which takes all that were kept and its own as one batch."""
        self._accumulated.append((batch, groups))

    def backward(self, losses: LossFunction, *batch: Any, groups: Tensor | Sequence[int]) -> StepResult:
        """As ``step``, but it leaves the gradient in ``.grad``, for a trainer that steps the optimiser."""
        return self._take(losses, (batch, groups), steps_optimizer=False)

    def _take(self, losses: LossFunction, last: Given, *, steps_optimizer: bool) -> StepResult:
        given, self._accumulated = [*self._accumulated, last], []
        parameters = trained_parameters(self.optimizer)
        others = other_parameters(self.model, parameters)
        self._follow(parameters[0])
        slots = buffer_slots(self.model)
        self._buffers_before.save(slots)
        self._origin.forget()
        clear_gradients(self.optimizer, others)
        try:
            with self._replicas.stepping(), torch.enable_grad():
                passes = Passes(
                    self._checked_batch(losses, given),
                    parameters,
                    others,
                    slots,
                    power_iteration_slots(self.model) if self.options.micro_batch or given[1:] else [],
                    self.options,
                    self.weights,
                    self.optimizer,
                    self.scaler,
                    self._replicas,
                    self._origin,
                    self._buffers_after_ascent,
                    self.momentum,
                )
                return self._finish(passes, steps_optimizer)
        except NotFinite:
            self._undo(others)
            unknown = torch.full_like(self.group_weights, torch.nan)
            return StepResult(unknown.sum(), unknown, self.group_weights, skipped=True)
        except BaseException:
            self._undo(others)
            raise

    def state_dict(self) -> dict[str, Any]:
        """The group weights and any momentum. Save the model, optimiser and scaler as you always do."""
        state = {"format_version": STATE_FORMAT_VERSION, "log_weights": self.weights.log_weights.clone()}
        if self.options.follows_momentum:
            state["momentum"] = {place: m.clone() for place, m in self.momentum.get_extra_state().items()}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state.get("format_version") != STATE_FORMAT_VERSION or "log_weights" not in state:
            raise ValueError(
                f"This is not a state that ASGDRO.state_dict() wrote in format {STATE_FORMAT_VERSION}. "
                "Check which state you passed, or upgrade asgdro_plugin."
            )
        current = self.weights.log_weights
        saved = state["log_weights"].to(current)
        if saved.shape != current.shape or not torch.equal(saved.isneginf(), current.isneginf()):
            raise ValueError(
                f"The state has {len(saved)} groups ({int(saved.isneginf().sum())} empty), but this step "
                f"has {len(current)} ({int(current.isneginf().sum())} empty). Build it with the "
                "num_groups and group_sizes that the state was saved with."
            )
        if self.options.follows_momentum:
            check_fits(state.get("momentum", {}), self.optimizer)
            self.momentum.set_extra_state(state.get("momentum", {}))
        current.copy_(saved)

    def _checked_batch(self, losses: LossFunction, given: Sequence[Given]) -> GroupedBatch:
        checked: list[GroupedBatch] = []
        num_groups = self.options.num_groups

        def check() -> None:
            batches = [GroupedBatch(losses, parts, groups, num_groups) for parts, groups in given]
            checked.append(JoinedBatch(batches) if batches[1:] else batches[0])

        self._replicas.attempt(check)
        # A rank whose batch was refused carries on with none, until it can tell the others.
        batch = checked[0] if checked else GroupedBatch(torch.zeros, (), [], num_groups)
        if not batch.size and not self._replicas.distributed:
            raise ValueError("The batch is empty. Pass at least one example.")
        return batch

    def _finish(self, passes: Passes, steps_optimizer: bool) -> StepResult:
        try:
            group_losses, log_weights = passes.run()
        except NotFinite:
            self._unscale(passes.others)
            raise
        self._unscale(passes.others)
        norm = gradient_norm(passes.parameters)
        objective = (log_weights.exp() * group_losses).sum()
        passes.require_finite(objective, norm)
        if self.options.max_grad_norm is not None:
            clip_gradients(passes.parameters, norm, self.options.max_grad_norm)
        if self._replicas.distributed:
            self._replicas.share_buffers(writable_buffers(passes.buffer_slots))
        momentum = self.momentum.after(self.optimizer) if self.options.follows_momentum else {}
        if steps_optimizer:
            self._step_optimizer()
        self.momentum.keep(momentum)
        self.weights.log_weights.copy_(log_weights)
        dtype = self._result_dtype
        return StepResult(objective.to(dtype), group_losses.to(dtype), self.group_weights, skipped=False)

    def _unscale(self, others: list[Tensor]) -> None:
        """This also shows the scaler any overflow. ``scaler.step`` would cost a second synchronisation."""
        if self.scaler is not None:
            if gradients := gradient_values(others):
                scale_(
                    gradients, self.scaler.scale(gradients[0].new_ones((), dtype=torch.float32)).reciprocal()
                )
            self.scaler.unscale_(self.optimizer)
            self.scaler.update()

    def _step_optimizer(self) -> None:
        is_first = not self.optimizer.state
        try:
            self.optimizer.step()
        except BaseException:
            if is_first:  # Memory most often runs out here, with the state half built.
                self.optimizer.state.clear()
            raise
        clear_gradients(self.optimizer, ())  # Or a trainer's own optimizer.step() would follow them again.
        torch.clear_autocast_cache()

    def _undo(self, others: list[Tensor]) -> None:
        self._origin.restore()
        self._buffers_before.restore()
        clear_gradients(self.optimizer, others)

    def _follow(self, parameter: Tensor) -> None:
        """The model may be moved or cast after the step is built."""
        self._result_dtype = at_least_float32(parameter.dtype)
        if self.weights.log_weights.device != parameter.device:
            self.weights.to(parameter.device)
