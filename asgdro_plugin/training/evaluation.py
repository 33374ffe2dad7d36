"""Predicting and scoring a data set's evaluation splits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData, Split
from asgdro_plugin.data.loading import InOrder, load_batches
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.method import Method
from asgdro_plugin.seeding import seed_hash


def outputs_by_batch(method: Method, split: Split, device: torch.device, seed: int) -> Iterator[Tensor]:
    """The method's outputs on the CPU, in the split's order. The method must be in eval mode."""
    order, workers = InOrder(len(split), method.evaluation_batch), method.hparams.num_workers
    for batch in load_batches(split, order, order.numbers, seed=seed, workers=workers, device=device):
        with torch.no_grad():
            outputs = method(batch.inputs).float().cpu()
        yield outputs


def evaluate(
    method: Method, data: GroupedData, device: torch.device, seed: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Every split's metrics, under their record keys, and its predictions."""
    metrics: dict[str, Any] = {}
    predictions = {}
    method.eval()
    try:
        with progress.task("Evaluating", sum(map(len, data.evaluation.values()))) as advance:
            for name, split in data.evaluation.items():
                parts = []
                for outputs in outputs_by_batch(method, split, device, seed_hash(seed, name)):
                    if not outputs.isfinite().all():  # Their argmax would still give an accuracy.
                        raise UserError(
                            f"Training has diverged: the model's outputs on {name} are not finite. "
                            "Lower lr or rho, set max_grad_norm, or look for NaN in the data."
                        )
                    parts.append(outputs if data.task.is_regression else outputs.argmax(1))
                    advance(len(outputs))
                predictions[name] = torch.cat(parts)
                metrics |= {f"{name}_{key}": v for key, v in data.score(split, predictions[name]).items()}
    finally:
        method.train()
    return metrics, predictions
