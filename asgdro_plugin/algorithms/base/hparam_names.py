"""Users pass one flat object of hyperparameters. This finds who reads each name in it."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.fields import Settings, Traits
from asgdro_plugin.config.resolve import Defaults
from asgdro_plugin.data.inputs.kinds import KINDS
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.data.spec import DatasetSpec, TableGroups
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import UserError, closest
from asgdro_plugin.models.options import OF_OUR_NETWORKS, USER_MODULE, Network

Owners = dict[str, type[Settings]]


def _owners(readers: Iterable[type[Settings]]) -> Owners:
    """The first reader of each name."""
    return {name: reader for reader in reversed(list(readers)) for name in reader.model_fields}


@cache
def built_in_owners() -> Owners:
    of_datasets = [spec.settings for spec in DATASETS.built_in().values()]
    return _owners([*ALGORITHMS.built_in().values(), *KINDS, TableLimits, TableGroups, *of_datasets])


def every_owner() -> Owners:
    """With those of plugins, which this loads."""
    of_datasets = [spec.settings for spec in DATASETS.every().values()]
    return _owners([*ALGORITHMS.every().values(), *of_datasets]) | built_in_owners()


@cache
def traits_of(name: str) -> Traits:
    """They are the same whichever plugins are there, so a report needs none."""
    return built_in_owners()[name].traits(name) if name in built_in_owners() else Traits()


def read_by(algorithm: type[Settings], dataset: DatasetSpec) -> Owners:
    """Every hyperparameter of a run, with its reader."""
    return _of_inputs(dataset.input_kind) | _owners([algorithm, dataset.settings])


@cache
def _of_inputs(input_kind: str) -> Owners:
    """Those of one kind of input, and every limit, since a sweep may hold several kinds.

    What a model reads as well, such as image_size, applies only where the algorithm has such a model.
    """
    of_algorithms = _owners(ALGORITHMS.built_in().values())
    of_this_kind = _owners(kind for kind in KINDS if kind.name == input_kind)
    return {
        name: reader
        for name, reader in _owners([*KINDS, TableLimits]).items()
        if name not in of_algorithms and (name in of_this_kind or not reader.traits(name).affects_results)
    }


def todays_defaults(
    algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any] | None
) -> Defaults:
    """What a new run takes. Without ``steering``, the defaults that hold whatever the network."""
    readers, space = read_by(algorithm, dataset), algorithm.space(dataset, steering)
    if ((steering or {}).get("backbone") or "").startswith(USER_MODULE):
        space = {**space, **{name: Network.declared()[name] for name in OF_OUR_NETWORKS}}
    return Defaults(
        space={name: space.get(name) or reader.declared()[name] for name, reader in readers.items()},
        flags=dataset.flag_defaults,
        incidental=frozenset(name for name in readers if not readers[name].traits(name).affects_results),
    )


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
