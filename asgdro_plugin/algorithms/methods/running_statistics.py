"""Batch norm's running statistics, for weights that training never had."""

from collections.abc import Callable
from contextlib import closing

import torch

from asgdro_plugin.algorithms.methods.classifier import Classifier
from asgdro_plugin.data.batches import load_batches
from asgdro_plugin.data.grouped import Rows, Split
from asgdro_plugin.models.networks import batch_norms

LEAST_BATCHES, MOST_BATCHES = 10, 500


@torch.no_grad()
def measure_statistics_again(
    method: Classifier, train: Split, sampler: Callable[[int], Rows], seed: int
) -> None:
    """Their plain mean over a tenth as many batches as the run had. Frozen layers keep theirs."""
    momenta = {layer: layer.momentum for layer in batch_norms(method.network) if layer.training}
    if not momenta:
        return
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    steps = method.schedule.steps
    numbers = range(steps, steps + min(MOST_BATCHES, max(LEAST_BATCHES, steps // 10)))
    workers = method.settings.num_workers
    with closing(
        load_batches(train, sampler, numbers, seed=seed, workers=workers, device=method.device)
    ) as batches:
        for batch in batches:
            method.training_outputs(method.frozen_part(batch.inputs), batch.groups)
    for layer, momentum in momenta.items():
        layer.momentum = momentum
