"""Our hyperparameter spaces in the host's registry."""

from functools import wraps
from types import ModuleType
from typing import Any

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.hosts.domainbed.preflight import check_script_flags
from asgdro_plugin.hosts.domainbed.support import USES_CLIP, belongs_to_host
from asgdro_plugin.methods.registry import METHODS


def extend(module: ModuleType) -> None:
    hosts_own = module._hparams

    @wraps(hosts_own)
    def _hparams(algorithm: str, dataset: str, random_seed: int, *more: Any, **named: Any) -> Any:
        check_script_flags()  # This is the first thing that the script calls once it has its flags.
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
            if METHODS[algorithm].uses_clip:
                table[USES_CLIP] = (True, True)
                table["data_augmentation"] = (False, False)
        return table

    vars(module)["_hparams"] = _hparams


def _is_our_algorithm(name: str) -> bool:
    # The registry may be used before the algorithms are imported, but every DomainBed has these two.
    return name in METHODS.keys() - {"ERM", "GroupDRO"} and not belongs_to_host("domainbed.algorithms", name)
