"""Predicting and scoring a data set's evaluation splits."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.loading import InOrder, Loader, Order
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.method import Method
from asgdro_plugin.methods.precision import in_precision
from asgdro_plugin.models.modes import evaluating
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.team import Team

Outputs = dict[str, dict[str, Tensor]]
"""``predictions`` and ``probabilities``, each by split."""


class Evaluator:
    """It keeps its loader workers from one evaluation to the next, so it must be closed."""

    def __init__(
        self,
        method: Method,
        data: GroupedData,
        team: Team,
        precision: str = "fp32",
        max_probabilities: int = 0,
    ) -> None:
        self._method, self._data, self._team = method, data, team
        self._with_probabilities = _splits_within(max_probabilities, data)
        self._outputs = in_precision(method.__call__, precision, team.device)
        self._batches = {
            n: InOrder(len(split), method.evaluation_batch) for n, split in data.evaluation.items()
        }
        splits = {name: (split, self._batches[name]) for name, split in data.evaluation.items()}
        self._loader = Loader(splits, method.settings.num_workers, team.device)

    def close(self) -> None:
        self._loader.close()

    def __call__(
        self, names: Iterable[str], seed: int, after_batch: Callable[[], None] = lambda: None
    ) -> tuple[dict[str, Any], Outputs]:
        """Those splits' metrics, under their record keys, and their predictions."""
        team, data, names = self._team, self._data, list(names)
        # Each process takes its turn of the batches, and all get the whole result.
        numbers = {name: self._batches[name].numbers for name in names}
        orders = [Order(n, i, seed_hash(seed, n)) for n in names for i in numbers[n][team.rank :: team.size]]
        parts, total = {}, sum(len(data.evaluation[name]) for name in names)
        with evaluating(self._method), progress.task("Evaluating", total) as advance:
            for order, batch in zip(orders, self._loader.load(orders), strict=True):
                parts[order.split, order.number] = self._predict(batch.inputs, order.split)
                advance(len(batch.groups) * team.size)
                after_batch()
        everyones = {key: part for share in team.gather(parts) for key, part in share.items()}
        predictions, probabilities = (
            {name: torch.cat([everyones[name, i][kind] for i in numbers[name]]) for name in names}
            for kind in (0, 1)
        )
        kept = {name: probabilities[name] for name in names if name in self._with_probabilities}
        scores = {name: data.score(data.evaluation[name], predictions[name]) for name in names}
        metrics = {f"{name}_{key}": value for name in names for key, value in scores[name].items()}
        return metrics, {"predictions": predictions, "probabilities": kept}

    @torch.no_grad()
    def _predict(self, inputs: Any, split: str) -> tuple[Tensor, Tensor]:
        outputs: Tensor = self._outputs(inputs).float().cpu()
        if not outputs.isfinite().all():  # Their argmax would still give an accuracy.
            raise UserError(
                "Training has diverged: the model's outputs are not finite. Lower lr or rho, set "
                "max_grad_norm, or look for NaN in the data. Other settings need a new output folder."
            )
        probabilities = outputs.softmax(1) if split in self._with_probabilities else torch.zeros(0)
        return outputs if self._method.task.is_regression else outputs.argmax(1), probabilities


def _splits_within(limit: int, data: GroupedData) -> set[str]:
    """Every checkpoint holds them, so a large data set keeps only some: first those that are reported."""
    trained = {
        f"env{i}_in" for i, name in enumerate(data.environments or ()) if name in data.task.group_names
    }
    chosen, classes = set(), len(data.task.class_names)
    for name in sorted(data.evaluation, key=lambda name: (name in trained, name in data.validation_names)):
        if 0 < (size := len(data.evaluation[name]) * classes) <= limit:
            chosen.add(name)
            limit -= size
    return chosen
