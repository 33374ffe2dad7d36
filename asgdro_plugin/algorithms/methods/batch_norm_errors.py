"""Telling a batch norm's refusal of its input, a plain ``ValueError``, from any other."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from asgdro_plugin.core.batch import LossFunction
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.models.batch_norm_paths import replacing_forward
from asgdro_plugin.models.networks import batch_norms


class BatchNormError(UserError):
    """A batch norm cannot take its input, most often because that has one value for each channel."""


def naming_batch_norm_errors(losses: LossFunction, model: nn.Module) -> LossFunction:
    """The same function, but it raises ``BatchNormError`` where one of the model's batch norms fails.

    Watching the layers would slow every step. So they are watched only in a repeat of a call that failed.
    """
    if not callable(losses):
        return losses  # The step has a message for that.

    def named(*batch: Any) -> Tensor:
        try:
            return losses(*batch)
        except ValueError:
            if layers := batch_norms(model):
                with replacing_forward({layer: partial(_watched, layer.forward) for layer in layers}):
                    losses(*batch)
            raise

    return named


def _watched(forward: Callable[..., Tensor], *inputs: Any, **options: Any) -> Tensor:
    try:
        return forward(*inputs, **options)
    except ValueError as error:
        raise BatchNormError(
            f"Batch norm refused its input ({first_line(error)}). Raise batch_size, micro_batch, "
            "ascent_fraction or the images' size, or freeze batch norm."
        ) from error
