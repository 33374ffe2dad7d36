"""Our hyperparameter spaces in the host's registry."""

import sys
from functools import wraps
from types import ModuleType
from typing import Any

from asgdro_plugin.algorithms.base.registration import hosted
from asgdro_plugin.config.fields import Settings
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.hosts.domainbed.hosts_names import known_to_host, read_by_host
from asgdro_plugin.hosts.domainbed.hparams import listed_in_host
from asgdro_plugin.hosts.domainbed.preflight import check_script_flags
from asgdro_plugin.hosts.domainbed.support import belongs_to_host
from asgdro_plugin.models.options import Backbone


def extend(module: ModuleType) -> None:
    hosts_own = module._hparams

    @wraps(hosts_own)
    def _hparams(algorithm: str, dataset: str, random_seed: int, *more: Any, **named: Any) -> Any:
        check_script_flags()  # This is the first thing that the script calls once it has its flags.
        is_our_dataset = dataset == "DebugDigits" and not belongs_to_host("domainbed.datasets", dataset)
        # Under the name Debug28 the host gives its settings for small images.
        table = hosts_own(algorithm, "Debug28" if is_our_dataset else dataset, random_seed, *more, **named)
        if is_our_dataset and "backbone" not in read_by_host():
            table["backbone"] = (DATASETS.find(dataset).space["backbone"].default,) * 2
        readers: list[type[Settings]] = [Backbone, Loading]
        if (ours := hosted(algorithm)) and not belongs_to_host("domainbed.algorithms", algorithm):
            # Some forks pass a generator where the host passes a seed.
            seed = int(random_seed.randint(2**31)) if hasattr(random_seed, "randint") else random_seed
            space = listed_in_host(ours)
            if "val_augment" in table:  # SWAD's forks refuse false. Their transforms are dropped instead.
                space.pop("data_augmentation", None)
            table |= {name: (choice.default, choice.drawn(name, seed)) for name, choice in space.items()}
            readers.append(ours)
        if "sconf" in sys.modules:
            table |= {
                name: (value, value) for name, value in _flags_for(readers).items() if name not in table
            }
        return table

    vars(module)["_hparams"] = _hparams


def _flags_for(readers: list[type[Settings]]) -> dict[str, Any]:
    """sconf takes ``--name VALUE`` only for a name that has a default already."""
    fields = {name: field for reader in readers for name, field in reader.model_fields.items()}
    given = [name for name in fields if f"--{name}" in sys.argv]
    return {name: fields[name].default for name in given if name not in known_to_host()}
