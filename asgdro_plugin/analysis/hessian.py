"""The Hessian of a mean loss, as products with vectors, and its largest eigenvalues."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from asgdro_plugin.analysis.eigenvalues import Vector, leading_eigenvalues
from asgdro_plugin.core.batch import LossFunction
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.full_precision import full_precision
from asgdro_plugin.models.modes import measuring

SAME_LOSS = 1e-3  # Passes may differ by rounding, as when a loader shuffles.


def top_eigenvalues(
    model: nn.Module,
    losses: LossFunction,
    batches: Iterable[Sequence[Any]],
    k: int = 2,
    *,
    by_magnitude: bool = False,
    tolerance: float = 1e-3,
    seed: int = 0,
) -> list[float]:
    """The k largest eigenvalues of ∇² (1/N) Σ loss_i over all N examples, in falling order.

    The Hessian is that of the parameters that require gradients, in eval mode: dropout is off, and batch
    norm uses its running statistics. The model is left as it was.

    Args:
        model: The module that ``losses`` calls.
        losses: Maps a batch's parts to one loss per example.
        batches: Tuples of arguments for ``losses``. They are read many times, so an iterator is stored.
        k: How many eigenvalues. One that is repeated counts each time.
        by_magnitude: Rank by absolute value. A negative eigenvalue keeps its sign.
        tolerance: The relative accuracy at which the solver stops.
        seed: For the solver's start, and for any randomness in ``batches``.
    """
    loss = MeanLoss(model, losses, batches, seed)
    return loss.top_eigenvalues(k, by_magnitude=by_magnitude, tolerance=tolerance)


class MeanLoss:
    """The mean loss over some batches, as a function of a model's trained parameters."""

    def __init__(
        self,
        model: nn.Module,
        losses: LossFunction,
        batches: Iterable[Sequence[Any]],
        seed: int = 0,
        after_pass: Callable[[], None] = lambda: None,
    ) -> None:
        self._model, self._losses, self._seed, self._after_pass = model, losses, seed, after_pass
        self._batches = list(batches) if isinstance(batches, Iterator) else batches
        self._first_pass: tuple[int, float] | None = None
        with self._differentiable_twice():
            self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
            if not self._parameters:
                raise UserError("Every parameter is frozen, so there is no Hessian. Unfreeze at least one.")
            for dtype in {parameter.dtype for parameter in self._parameters} & {
                torch.float16,
                torch.bfloat16,
            }:
                message = (
                    f"Weights in {dtype} give a Hessian with few right digits. Call model.float() first."
                )
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            self._dtype = reduce(torch.promote_types, (p.dtype for p in self._parameters), torch.float32)
            gradient, self.examples, self.value = self._mean_derivative(None)
        self.gradient_norm = float(np.linalg.norm(gradient))

    def top_eigenvalues(self, k: int, *, by_magnitude: bool = False, tolerance: float = 1e-3) -> list[float]:
        size = sum(parameter.numel() for parameter in self._parameters)
        if not (isinstance(k, int | np.integer) and 1 <= k <= size):
            raise UserError(f"k is {k!r}. Give a whole number from 1 to {size:,}, the trained parameters.")
        if not 0 < tolerance < 1:
            raise UserError(f"tolerance is {tolerance!r}. Give a number between 0 and 1, such as 0.001.")
        dtype = np.float64 if self._dtype == torch.float64 else np.float32
        with self._differentiable_twice():
            return leading_eigenvalues(
                self._times, size, dtype, k, by_magnitude=by_magnitude, tolerance=tolerance, seed=self._seed
            )

    def _times(self, vector: Vector) -> Vector:
        return self._mean_derivative(vector)[0]

    @contextmanager
    def _differentiable_twice(self) -> Iterator[None]:
        """Fused attention and cuDNN's recurrent layers have no second derivative, and rounding spoils one."""
        with measuring(self._model), sdpa_kernel(SDPBackend.MATH), ExitStack() as held:
            if any(isinstance(layer, nn.RNNBase) for layer in self._model.modules()):
                held.enter_context(torch.backends.cudnn.flags(enabled=False))
            held.enter_context(full_precision())
            for kind in {parameter.device.type for parameter in self._model.parameters()}:
                if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                    held.enter_context(torch.autocast(kind, enabled=False))
            yield

    def _mean_derivative(self, vector: Vector | None) -> tuple[Vector, int, float]:
        """The gradient, or the Hessian times a vector; with the number of examples and their mean loss."""
        sizes = [parameter.numel() for parameter in self._parameters]
        directions = None
        if vector is not None:
            pieces = zip(torch.tensor(vector).split(sizes), self._parameters, strict=True)
            directions = [piece.view(parameter.shape).to(parameter) for piece, parameter in pieces]
        total = torch.zeros(sum(sizes), dtype=self._dtype, device=self._parameters[0].device)
        examples, loss = 0, 0.0
        with torch.random.fork_rng(devices=[]):  # Each pass must shuffle and augment alike.
            torch.default_generator.manual_seed(self._seed)
            for batch in self._batches:
                self._model.train()  # In eval mode some layers keep tensors, and with them a used graph.
                self._model.eval()
                values = self._checked_losses(batch)
                examples, loss = examples + len(values), loss + values.detach().float().sum().item()
                for piece, term in zip(total.split(sizes), self._derive(values, directions), strict=True):
                    if term is not None:
                        piece.add_(term.to_dense().flatten().to(piece))
        self._check_pass(examples, loss, total)
        self._after_pass()
        return (total / examples).cpu().numpy(), examples, loss / examples

    def _derive(self, values: Tensor, directions: list[Tensor] | None) -> Sequence[Tensor | None]:
        gradients = torch.autograd.grad(
            values.sum(), self._parameters, create_graph=directions is not None, allow_unused=True
        )
        if all(gradient is None for gradient in gradients):
            raise UserError("The losses depend on none of the model's parameters. Pass the model they call.")
        if directions is None:
            return gradients
        pairs = zip(gradients, directions, strict=True)
        curved = [(g, d) for g, d in pairs if g is not None and g.requires_grad]
        if not curved:  # The loss is linear.
            return [None] * len(gradients)
        outputs, along = zip(*curved, strict=True)
        return torch.autograd.grad(outputs, self._parameters, along, allow_unused=True)

    def _checked_losses(self, batch: Sequence[Any]) -> Tensor:
        if not isinstance(batch, tuple | list):
            raise UserError(
                f"Each batch must be a tuple of arguments for losses, but one is a {type(batch).__name__}. "
                "Pass a single batch as [(x, y)]."
            )
        # A tensor made under inference_mode cannot take part in a derivative, but its copy can.
        values = self._losses(*(x.clone() if torch.is_tensor(x) and x.is_inference() else x for x in batch))
        if not (isinstance(values, Tensor) and values.ndim == 1 and values.requires_grad):
            raise UserError(
                'losses must return one loss per example, with its gradient. Use reduction="none", average '
                "over any other axes, and do not detach."
            )
        return values

    def _check_pass(self, examples: int, loss: float, derivative: Tensor) -> None:
        if not examples:
            raise UserError("batches holds no examples. Pass a list of batches, or a DataLoader.")
        if not (math.isfinite(loss) and derivative.isfinite().all()):
            raise UserError("The loss or a derivative is not finite. Look for NaN in the weights and data.")
        self._first_pass = first_examples, first_loss = self._first_pass or (examples, loss)
        if examples != first_examples or not math.isclose(
            loss, first_loss, rel_tol=SAME_LOSS, abs_tol=1e-6 * examples
        ):
            raise UserError(
                "The loss changes from one pass over batches to the next, so it has no one Hessian. "
                "Pass list(batches), and keep randomness out of losses."
            )
