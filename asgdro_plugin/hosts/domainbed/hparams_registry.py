"""Our hyperparameter spaces in the host's registry."""

from functools import wraps
from types import ModuleType
from typing import Any

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.hosts.domainbed.preflight import check_script_flags
from asgdro_plugin.hosts.domainbed.support import belongs_to_host
from asgdro_plugin.methods.registry import ALGORITHMS


def extend(module: ModuleType) -> None:
    hosts_own = module._hparams

    @wraps(hosts_own)
    def _hparams(algorithm: str, dataset: str, random_seed: int, *more: Any, **named: Any) -> Any:
        check_script_flags()  # This is the first thing that the script calls once it has its flags.
        is_our_dataset = dataset == "DebugDigits" and not belongs_to_host("domainbed.datasets", dataset)
        # Under the name Debug28 the host gives its settings for small images.
        table = hosts_own(algorithm, "Debug28" if is_our_dataset else dataset, random_seed, *more, **named)
        if is_our_dataset:
            table["backbone"] = (DATASETS.find(dataset).space["backbone"].default,) * 2
        if (ours := ALGORITHMS.get(algorithm)) and not belongs_to_host("domainbed.algorithms", algorithm):
            # Some forks pass a generator where the host passes a seed.
            seed = int(random_seed.randint(2**31)) if hasattr(random_seed, "randint") else random_seed
            for name, choice in ours.space_in_domainbed().items():
                table[name] = (choice.default, choice.drawn(name, seed))
        return table

    vars(module)["_hparams"] = _hparams
