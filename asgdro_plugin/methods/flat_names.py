"""Users pass one flat object of hyperparameters. This finds who reads each name in it."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from asgdro_plugin.data.inputs.registry import KINDS
from asgdro_plugin.data.own.tables import TableLimits
from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError, closest
from asgdro_plugin.hparams import Settings, Traits
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.registry import ALGORITHMS

Owners = dict[str, type[Settings]]


def _owners(readers: Iterable[type[Settings]]) -> Owners:
    """The first reader of each name."""
    return {name: reader for reader in reversed(list(readers)) for name in reader.model_fields}


@cache
def _for_any_data() -> Owners:
    """What a model reads as well, such as image_size, applies only where the algorithm has such a model."""
    of_algorithms = _owners(ALGORITHMS.built_in().values())
    return {name: kind for name, kind in _owners([*KINDS, TableLimits]).items() if name not in of_algorithms}


@cache
def built_in_owners() -> Owners:
    of_datasets = [spec.settings for spec in DATASETS.built_in().values()]
    return _owners([*ALGORITHMS.built_in().values(), *KINDS, TableLimits, *of_datasets])


def every_owner() -> Owners:
    """With those of plugins, which this loads."""
    of_datasets = [spec.settings for spec in DATASETS.every().values()]
    return _owners([*ALGORITHMS.every().values(), *of_datasets]) | built_in_owners()


@cache
def traits_of(name: str) -> Traits:
    """They are the same whichever plugins are there, so a report needs none."""
    return built_in_owners()[name].traits(name) if name in built_in_owners() else Traits()


def read_by(algorithm: type[Settings], dataset: DatasetSpec) -> Owners:
    return _for_any_data() | _owners([algorithm, dataset.settings])


def intended_name(name: str) -> str | None:
    """The hyperparameter that an unknown name probably stands for."""
    known = every_owner()
    return next((each for each in known if name.lower() in traits_of(each).known_as), closest(name, known))


def unknown_hparam(name: str) -> UserError:
    guess = intended_name(name)
    hint = f"Did you mean {guess!r}?" if guess else f"Choose from: {', '.join(sorted(every_owner()))}."
    return UserError(f"Unknown hyperparameter {name!r}. {hint}")


def owner_of(name: str) -> type[Settings]:
    if owner := built_in_owners().get(name) or every_owner().get(name):
        return owner
    raise unknown_hparam(name)


def checked_overrides(
    values: Mapping[str, Any], algorithm: type[Settings], dataset: DatasetSpec
) -> dict[str, Any]:
    """Those of a user's values that this run reads, as plain JSON types.

    Another algorithm's are checked and dropped, so that one object can serve a whole sweep.
    """
    readers = read_by(algorithm, dataset)
    shares: dict[type[Settings], dict[str, Any]] = {}
    for name, value in values.items():
        owner = readers.get(name) or owner_of(name)
        if name not in readers and not issubclass(owner, Algorithm):
            raise UserError(f"{name} is for other data sets, not {dataset.name}. Remove it.")
        shares.setdefault(owner, {})[name] = value
    checked = [owner.of(share).model_dump(mode="json", include=set(share)) for owner, share in shares.items()]
    return {name: value for share in checked for name, value in share.items() if name in readers}
