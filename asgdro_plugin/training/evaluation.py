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


class Evaluator:
    """It keeps its loader workers from one evaluation to the next, so it must be closed."""

    def __init__(self, method: Method, data: GroupedData, team: Team, precision: str = "fp32") -> None:
        self._method, self._data, self._team = method, data, team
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
    ) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Those splits' metrics, under their record keys, and their predictions."""
        team, data, names = self._team, self._data, list(names)
        # Each process takes its turn of the batches, and all get the whole result.
        numbers = {name: self._batches[name].numbers for name in names}
        orders = [Order(n, i, seed_hash(seed, n)) for n in names for i in numbers[n][team.rank :: team.size]]
        parts, total = {}, sum(len(data.evaluation[name]) for name in names)
        with evaluating(self._method), progress.task("Evaluating", total) as advance:
            for order, batch in zip(orders, self._loader.load(orders), strict=True):
                parts[order.split, order.number] = self._predict(batch.inputs)
                advance(len(batch.groups) * team.size)
                after_batch()
        everyones = {key: part for share in team.gather(parts) for key, part in share.items()}
        predictions = {name: torch.cat([everyones[name, i] for i in numbers[name]]) for name in names}
        scores = {name: data.score(data.evaluation[name], predictions[name]) for name in names}
        return {f"{name}_{key}": value for name in names for key, value in scores[name].items()}, predictions

    @torch.no_grad()
    def _predict(self, inputs: Any) -> Tensor:
        outputs: Tensor = self._outputs(inputs).float().cpu()
        if not outputs.isfinite().all():  # Their argmax would still give an accuracy.
            raise UserError(
                "Training has diverged: the model's outputs are not finite. Lower lr or rho, set "
                "max_grad_norm, or look for NaN in the data. Other settings need a new output folder."
            )
        return outputs if self._method.task.is_regression else outputs.argmax(1)
