"""Predicting and scoring a data set's evaluation splits."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData, Split
from asgdro_plugin.data.loading import InOrder, load_batches
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.method import Method
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.team import Team


def evaluate(
    method: Method, data: GroupedData, team: Team, seed: int, after_batch: Callable[[], None] = lambda: None
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Every split's metrics, under their record keys, and its predictions."""
    metrics: dict[str, Any] = {}
    predictions = {}
    with evaluating(method), progress.task("Evaluating", sum(map(len, data.evaluation.values()))) as advance:

        def count(examples: int) -> None:
            advance(examples * team.size)
            after_batch()

        for name, split in data.evaluation.items():
            predictions[name] = _predict(method, split, team, seed_hash(seed, name), count)
            metrics |= {f"{name}_{key}": v for key, v in data.score(split, predictions[name]).items()}
    return metrics, predictions


@torch.no_grad()
def _predict(method: Method, split: Split, team: Team, seed: int, count: Callable[[int], None]) -> Tensor:
    """Each process takes its turn of the batches, and all get the whole result."""
    order, workers = InOrder(len(split), method.evaluation_batch), method.settings.num_workers
    numbers = order.numbers[team.rank :: team.size]
    parts = {}
    batches = load_batches(split, order, numbers, seed=seed, workers=workers, device=team.device)
    with closing(batches):
        for number, batch in zip(numbers, batches, strict=True):
            outputs = method(batch.inputs).float().cpu()
            if not outputs.isfinite().all():  # Their argmax would still give an accuracy.
                raise UserError(
                    "Training has diverged: the model's outputs are not finite. Lower lr or rho, set "
                    "max_grad_norm, or look for NaN in the data. Other settings need a new output folder."
                )
            parts[number] = outputs if method.task.is_regression else outputs.argmax(1)
            count(len(outputs))
    everyones = {number: part for share in team.gather(parts) for number, part in share.items()}
    return torch.cat([everyones[number] for number in order.numbers])
