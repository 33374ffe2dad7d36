"""No hang on an environment that is smaller than the batch."""

from collections.abc import Sized
from functools import wraps
from types import ModuleType
from typing import Any

from asgdro_plugin.errors import UserError


def extend(module: ModuleType) -> None:
    with_replacement = module.InfiniteDataLoader
    for name in ("InfiniteDataLoader", "InfiniteDataLoaderWithoutReplacement"):
        if hasattr(module, name):
            _fill_small_batches(getattr(module, name), with_replacement)


def _fill_small_batches(loader: Any, with_replacement: Any) -> None:
    """Changes the class in place, since scripts may have imported it by name already."""
    hosts_own = loader.__init__

    @wraps(hosts_own)
    def start(self: Any, dataset: Sized, weights: Any, batch_size: int, *more: Any, **named: Any) -> None:
        if weights is not None or len(dataset) >= batch_size:
            hosts_own(self, dataset, weights, batch_size, *more, **named)
            return
        if not len(dataset):
            raise UserError("A training environment is empty. Check its folder and --holdout_fraction.")
        # Given weights, the host draws a full batch with replacement. Without, it waits for ever for one.
        # They are a list because some forks ask `if weights`.
        filled = with_replacement(dataset, [1.0] * len(dataset), batch_size, *more, **named)
        vars(self).update(vars(filled))

    loader.__init__ = start
