"""What only SWAD, SAGM, MIRO and their like need. Their data sets are built without hyperparameters."""

import sys
from collections.abc import Mapping
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np
from torch import nn

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.clip import USES_CLIP
from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.domainbed.preflight import check_hparams, check_known
from asgdro_plugin.hosts.domainbed.support import OURS, running_script


def wrap_get_dataset(package: ModuleType, apply_hparams: Any) -> None:
    """It splits a data set and sets each split's transforms, which are for pictures alone."""
    hosts_own = package.get_dataset

    @wraps(hosts_own)
    def get_dataset(test_envs: Any, args: Any, hparams: Any, *more: Any, **named: Any) -> Any:
        algorithms = sys.modules.get("domainbed.algorithms")
        if algorithms and running_script() == "train_all":
            check_known(args, algorithms, package.datasets)
        if hasattr(algorithms, getattr(args, "algorithm", "")):
            check_hparams(args.algorithm, dict(hparams))
        dataset, *halves = result = hosts_own(test_envs, args, hparams, *more, **named)
        apply_hparams(dataset, hparams)
        if hparams.get(USES_CLIP) or hasattr(dataset, OURS):
            for half in halves:
                for environment, (split, _) in zip(dataset.datasets, half, strict=True):
                    split.underlying_dataset = environment
                    split.transforms = dict.fromkeys(split.transforms, nn.Identity())
        return result

    for module in (package, *map(sys.modules.get, ("domainbed.trainer", "__main__"))):
        if getattr(module, "get_dataset", None) is hosts_own:  # After a late `register` they have it by name.
            vars(module)["get_dataset"] = get_dataset


def check_suits_swad(algorithm: Algorithm, hparams: Mapping[str, Any]) -> None:
    """SWAD averages parameters, and takes all other state from the step at which it made its copy."""
    if not hparams.get("swad"):
        return
    for name, value in (("weight_average", True), ("domain_tokens", "train_mean")):
        if getattr(algorithm, name, None) == value:
            raise UserError(f"{name} keeps an average that SWAD cannot follow. Remove it, or set swad false.")


class _NumPyWithInt:
    int = int

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def supply_numpy_int(trainer: ModuleType) -> None:
    """The trainer uses ``np.int``, which no NumPy that we run on has."""
    if vars(trainer).get("np") is np and "int" not in vars(np):
        vars(trainer)["np"] = _NumPyWithInt()
