"""Our hyperparameter spaces in the host's registry."""

import sys
from collections.abc import Mapping
from functools import wraps
from types import ModuleType
from typing import Any

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.hosts.domainbed.support import belongs_to_host, source_names, warn_once
from asgdro_plugin.hparams import Hparams, intended_name, unknown_hparam
from asgdro_plugin.methods.registry import METHODS

RUNNER_ONLY = (
    "epochs",
    "sampler",
    "n_groups_per_batch",
    "distinct_groups",
    "scheduler",
    "warmup_steps",
    "lr_decay",
)


def extend(module: ModuleType) -> None:
    hosts_own = module._hparams

    @wraps(hosts_own)
    def _hparams(algorithm: str, dataset: str, random_seed: int, *more: Any, **named: Any) -> Any:
        is_our_dataset = dataset == "DebugDigits" and not belongs_to_host("domainbed.datasets", dataset)
        # Under the name Debug28 the host gives its settings for small images.
        table = hosts_own(algorithm, "Debug28" if is_our_dataset else dataset, random_seed, *more, **named)
        if is_our_dataset:
            table["backbone"] = (DATASETS[dataset].space["backbone"].default,) * 2
        if _is_our_algorithm(algorithm):
            # Some forks pass a generator where the host passes a seed.
            seed = int(random_seed.randint(2**31)) if hasattr(random_seed, "randint") else random_seed
            for name, choice in METHODS[algorithm].space.items():
                table[name] = (choice.default, choice.drawn(name, seed))
        return table

    vars(module)["_hparams"] = _hparams


def _is_our_algorithm(name: str) -> bool:
    # The registry may be used before the algorithms are imported, but every DomainBed has these two.
    return name in METHODS.keys() - {"ERM", "GroupDRO"} and not belongs_to_host("domainbed.algorithms", name)


def check_names(algorithm: str, hparams: Mapping[str, Any]) -> None:
    """The host ignores a misspelt name, so the run would quietly use the default."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("domainbed.")]
    hosts_names = frozenset().union(*map(source_names, modules))
    for name in hparams:
        if name in hosts_names or (name in Hparams.model_fields and name not in RUNNER_ONLY):
            continue
        if name not in RUNNER_ONLY and intended_name(name):
            raise unknown_hparam(name)
        warn_once(f"Neither {algorithm} nor DomainBed reads the hyperparameter {name!r}.")
