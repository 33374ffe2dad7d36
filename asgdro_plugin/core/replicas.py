"""What the processes of a DistributedDataParallel model exchange during a step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asgdro_plugin.core.tensors import by_kind, copy_


class SingleProcess:
    """Nothing to exchange."""

    distributed = False

    @contextmanager
    def stepping(self) -> Iterator[None]:
        yield

    def attempt(self, work: Callable[[], None]) -> None:
        """Do work that calls the user's code."""
        work()

    def sum_(self, tensor: Tensor) -> Tensor:
        return tensor

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        pass

    def read(self, checks: Sequence[Tensor]) -> list[bool]:
        """Whether each check holds in every process. This is a pass's one synchronisation."""
        verdicts: list[bool] = torch.stack([check.to(checks[0].device) for check in checks]).tolist()
        return verdicts

    def share_buffers(self, buffers: Sequence[Tensor]) -> None:
        pass


class Replicas(SingleProcess):
    """Sums over the ranks by itself, with DDP's own reduction switched off.

    DDP expects every rank to call the model equally often, which a rank that lacks a group does
    not. A rank whose loss function fails keeps up with the exchanges until the next ``read``, where
    all ranks raise, so that none hangs and none steps alone.
    """

    distributed = True

    def __init__(self, model: DistributedDataParallel, *, slices_batches: bool) -> None:
        if model.static_graph:
            raise ValueError("The step reduces gradients itself. Wrap the model with static_graph=False.")
        if slices_batches and any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
            raise ValueError(
                "SyncBatchNorm needs every rank to call the model equally often, which micro_batch and "
                'perturbation="per_group" do not. Use ordinary batch norm, or drop those options.'
            )
        self._model = model
        self._failure: Exception | None = None
        self._summed: Sequence[Tensor] = ()
        self._had_gradient: list[bool] = []

    @contextmanager
    def stepping(self) -> Iterator[None]:
        self._failure = None
        self._model.require_forward_param_sync = False  # `share_buffers` does this job.
        with self._model.no_sync():
            yield

    def attempt(self, work: Callable[[], None]) -> None:
        if self._failure is None:
            try:
                work()
            except Exception as error:
                self._failure = error

    def sum_(self, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=self._model.process_group)
        return tensor

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        self._summed = parameters
        self._had_gradient = [parameter.grad is not None for parameter in parameters]
        gradients = []
        for parameter in parameters:
            local = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
            parameter.grad = local
            gradients.append(local)
        _exchange(gradients, self.sum_)

    def read(self, checks: Sequence[Tensor]) -> list[bool]:
        device = checks[0].device
        known_here = torch.tensor([self._failure is not None, *self._had_gradient])
        objections = torch.stack([~check.to(device) for check in checks])
        votes = self.sum_(torch.cat([objections, known_here.to(device, non_blocking=True)]).float()).tolist()
        failures, *users = votes[len(checks) :]
        if failures:
            raise self._failure or RuntimeError("The step failed on another rank; its error gives the cause.")
        for parameter, ranks in zip(self._summed, users, strict=True):
            if not ranks:  # Zeros would let weight decay move a parameter that no rank used.
                parameter.grad = None
        return [not count for count in votes[: len(checks)]]

    def share_buffers(self, buffers: Sequence[Tensor]) -> None:
        if self._model.broadcast_buffers:
            group = self._model.process_group
            first = dist.get_global_rank(group, 0)
            _exchange(buffers, lambda flat: dist.broadcast(flat, first, group=group))


@torch.no_grad()
def _exchange(tensors: Sequence[Tensor], collective: Callable[[Tensor], object]) -> None:
    """Run an in-place collective once per dtype, not once per tensor."""
    for kind in by_kind(tensors):
        flat = torch.cat([tensor.reshape(-1) for tensor in kind])
        collective(flat)
        pieces = flat.split([tensor.numel() for tensor in kind])
        copy_(kind, [piece.view(tensor.shape) for piece, tensor in zip(pieces, kind, strict=True)])


def replicas_of(model: nn.Module, *, slices_batches: bool) -> SingleProcess:
    wrappers = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
    if len(wrappers) > 1:
        raise ValueError("The model has several DistributedDataParallel wrappers. Wrap it once, as a whole.")
    return Replicas(wrappers[0], slices_batches=slices_batches) if wrappers else SingleProcess()
