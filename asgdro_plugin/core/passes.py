"""The forward and backward passes of one step, up to the gradient that the optimiser follows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from asgdro_plugin.core.batch import GroupedBatch, Rows
from asgdro_plugin.core.buffers import BufferSnapshot, Slot
from asgdro_plugin.core.gradients import WeightedGradientSum, clear_gradients
from asgdro_plugin.core.group_weights import GroupWeights
from asgdro_plugin.core.momentum import GradientMomentum
from asgdro_plugin.core.options import StepOptions
from asgdro_plugin.core.perturbation import Ascent, Origin
from asgdro_plugin.core.replicas import SingleProcess


class NotFinite(Exception):
    """A loss or gradient is infinite or NaN, so the step must be skipped."""


class Reweighting(NamedTuple):
    group_losses: Tensor
    log_weights: Tensor


@dataclass
class Passes:
    """Lives for one step. Commits nothing: the caller keeps or undoes what it did."""

    batch: GroupedBatch
    parameters: list[Tensor]
    others: list[Tensor]
    """Parameters outside the optimiser. They stay at θ, and get the last pass's gradient alone."""
    buffer_slots: list[Slot]
    power_iterations: list[Slot]
    """Buffers that every slice of a pass must find as the pass did."""
    options: StepOptions
    weights: GroupWeights
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler | None
    replicas: SingleProcess
    origin: Origin
    buffers_after_ascent: BufferSnapshot
    momentum: GradientMomentum

    def __post_init__(self) -> None:
        like = self.weights.log_weights
        from_cpu = self.batch.ids.is_cpu
        self._ids = self.batch.ids.to(like.device, non_blocking=from_cpu)
        self._ids_are_valid = self.batch.ids_are_valid.to(like.device, non_blocking=from_cpu)
        counts = torch.zeros_like(like).index_add_(0, self._ids, like.new_ones(self.batch.size))
        self._counts = self.replicas.sum_(counts)
        self._at_origin: dict[Tensor, Tensor] = {}
        self._start_of_pass = BufferSnapshot()
        self._start_of_pass.save(self.power_iterations)

    def run(self) -> Reweighting:
        """Leave the gradient of ``Σ q_k L_k`` at θ + ε on the parameters, with θ restored."""
        options = self.options
        shares_ascent = options.rho > 0 and options.perturbation == "shared"
        if shares_ascent:
            self._ascend()
        elif options.follows_momentum:
            self._follow_momentum()
        # Ranks must agree on the route, though their batches may differ in size.
        slices = options.micro_batch is not None and (
            self.replicas.distributed or self.batch.size > options.micro_batch
        )
        reweighting = self._descend_by_group() if slices or options.perturbs_each_group else self._descend()
        if shares_ascent:
            self._leave_perturbation()
        elif options.follows_momentum:
            self.origin.restore()
        self._sum_gradients(self.others)
        for parameter, first in self._at_origin.items():
            parameter.grad = (first if parameter.grad is None else parameter.grad + first) / 2
        return reweighting

    def require_finite(self, *values: Tensor) -> None:
        checks = [value.abs() < torch.inf for value in values]  # Half the operations of `isfinite`.
        *finite, ids_are_valid = self.replicas.read([*checks, self._ids_are_valid])
        if not ids_are_valid:
            raise self.batch.id_error()
        if not all(finite):
            raise NotFinite

    def _ascend(self, group: int | None = None) -> None:
        """Move to θ + ε along the gradient of the plain mean loss of one group, or of the batch."""
        loss = self._backward_mean_loss(group, self.options.ascent_fraction)
        self._sum_gradients()
        if self.options.gradient_matching is not None:
            self._at_origin = {p: p.grad.clone() for p in self.parameters if p.grad is not None}
        scale = None if self.scaler is None else self.scaler.scale(loss.new_ones(()))
        ascent = Ascent.along_gradients(self.parameters, adaptive=self.options.adaptive, loss_scale=scale)
        self.require_finite(loss, ascent.norm)
        self.buffers_after_ascent.save(self.buffer_slots)
        self._start_of_pass.save(self.power_iterations)
        self.origin.save(self.parameters)
        ascent.climb(self.options.rho, self.options.gradient_matching)
        clear_gradients(self.optimizer, self.others)

    def _follow_momentum(self) -> None:
        """Move to θ + ε with no pass. The first step has no momentum yet, and stays at θ."""
        parameters, gradients = self.momentum.of(self.optimizer)
        self.origin.save(self.parameters)
        if parameters:
            ascent = Ascent(parameters, gradients, adaptive=self.options.adaptive, use_up=False)
            ascent.climb(self.options.rho)

    def _leave_perturbation(self) -> None:
        self.origin.restore()
        self.buffers_after_ascent.restore()

    def _descend(self) -> Reweighting:
        """One call for the whole batch, whatever the number of groups.

        Accumulated batches get two each: the weights need all their losses, and their graphs may not all fit.
        """
        sums, parts = torch.zeros_like(self._counts), self.batch.slices(None, None)
        kept: list[Tensor] = []

        def losses_of(rows: Rows) -> Tensor:
            self._start_of_pass.restore()
            return self.batch.losses(rows)

        def ids_of(rows: Rows) -> Tensor:
            return self._ids if rows is None else self._ids[rows[0] : rows[-1] + 1]

        def forward() -> None:
            kept.extend(map(losses_of, parts) if len(parts) == 1 else ())
            with nullcontext() if kept else self._rehearsing():
                for rows in parts:
                    sums.index_add_(0, ids_of(rows), (kept[0] if kept else losses_of(rows)).detach().to(sums))

        def backward() -> None:
            shares = log_weights.exp() / counts
            for rows in parts:
                losses = kept.pop() if kept else losses_of(rows)
                self._backward(losses, shares[ids_of(rows)].to(losses))

        self._attempt_on_examples(forward)
        counts = self._counts.clamp(min=1)
        group_losses = self.replicas.sum_(sums) / counts
        log_weights = self.weights.raised(group_losses, self.options.eta).log_softmax(0)
        self._attempt_on_examples(backward)
        return Reweighting(group_losses, log_weights)

    @contextmanager
    def _rehearsing(self) -> Iterator[None]:
        """The same calls afterwards find the same buffers, and draw the same dropout."""
        buffers, device = BufferSnapshot(), self.parameters[0].device
        buffers.save(self.buffer_slots)
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
        buffers.restore()

    def _descend_by_group(self) -> Reweighting:
        """One group at a time: its weight is known, up to the common scale, once its loss is."""
        options = self.options
        group_losses = torch.zeros_like(self._counts)
        gradient = WeightedGradientSum(self.parameters + self.others, like=group_losses)
        for group in self._groups_present():
            if options.perturbs_each_group:
                self._ascend(group)
            group_losses[group] = self._backward_mean_loss(group)
            gradient.take(self.weights.raised(group_losses[group], options.eta, group))
            if options.perturbs_each_group:
                self._leave_perturbation()
        raised = self.weights.raised(group_losses, options.eta)
        gradient.give_back(raised.logsumexp(0))
        return Reweighting(group_losses, raised.log_softmax(0))

    def _groups_present(self) -> list[int]:
        if self.replicas.distributed:
            return [group for group, count in enumerate(self._counts.tolist()) if count]
        return sorted(self.batch.rows_by_group)

    def _backward_mean_loss(self, group: int | None, fraction: float = 1) -> Tensor:
        """Accumulate this process's share of the gradient, and return the mean loss over all processes."""
        chosen = self.batch.rows(group, fraction)
        if fraction < 1:
            count = self.replicas.sum_(self._counts.new_full((), len(chosen or ())))
        else:
            count = self._counts.sum() if group is None else self._counts[group]
        mean = torch.zeros_like(count)

        def accumulate() -> None:
            for rows in self.batch.slices(chosen, self.options.micro_batch):
                self._start_of_pass.restore()
                losses = self.batch.losses(rows)
                shares = count.to(losses).reciprocal().expand_as(losses)
                self._backward(losses, shares)
                mean.add_((losses.detach() * shares).sum().to(mean))

        self._attempt_on_examples(accumulate)
        return self.replicas.sum_(mean)

    def _attempt_on_examples(self, work: Callable[[], None]) -> None:
        if self.batch.size:  # A rank may have run out of examples.
            self.replicas.attempt(work)

    def _backward(self, losses: Tensor, shares: Tensor) -> None:
        """Accumulate the gradient of ``Σ shares · losses``."""
        losses.backward(shares if self.scaler is None else self.scaler.scale(shares))

    def _sum_gradients(self, others: Sequence[Tensor] = ()) -> None:
        self.replicas.sum_gradients([*self.parameters, *others])
        if all(parameter.grad is None for parameter in self.parameters):
            raise ValueError(
                "There is nothing to train: the losses depend on none of the optimiser's parameters. "
                "Build the optimiser from the model that the loss function calls."
            )
