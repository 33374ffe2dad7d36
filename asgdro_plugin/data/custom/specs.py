"""The entry for a user's own data, with defaults meant to work untuned."""

from pathlib import Path
from typing import Any

from asgdro_plugin.config.distributions import Space, fixed
from asgdro_plugin.data.custom.folders import opened
from asgdro_plugin.data.inputs.images import ENCODER_FOR_DOMAINS, Images
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.kinds import kind_in, kinds_named
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.spec import DataRequest, DatasetSpec, DomainScoring, Naming, TableGroups
from asgdro_plugin.errors import UserError

LOAD_TABLE = f"{__package__}.table_data:load_table"


class DomainFolder(DomainScoring, Naming):
    """The hyperparameters of a user's folder of domains."""


def spec_for(path: Path, request: DataRequest) -> DatasetSpec:
    if path.is_file() and len(named := kinds_named(request.columns)) == 1:  # Then it need not be read yet.
        return spec_of_table(str(path), named[0], LOAD_TABLE)
    found = opened(path, request)
    if not isinstance(found, Table):
        return _of_domains(path, found.domains)
    return spec_of_table(str(found.path), kind_in(found, request.columns), LOAD_TABLE)


def spec_of_table(name: str, kind: type[InputKind], loader: Any) -> DatasetSpec:
    return DatasetSpec(
        name,
        loader,
        {**kind.table_defaults, **fixed(smoothed_selection=True, class_offsets=True)},
        settings=TableGroups,
        groupby=(),
        min_steps=kind.table_min_steps,
        steered=kind.steered_defaults,
        input_kind=kind.name,
    )


def _of_domains(path: Path, domains: list[str]) -> DatasetSpec:
    if len(domains) < 2:
        raise UserError(f"{path} has {len(domains)} domain(s), so none can be held out. Correct --layout.")
    return DatasetSpec(
        str(path),
        "asgdro_plugin.datasets.domains.folders:load_custom",
        _for_domains(Images.table_defaults),
        settings=DomainFolder,
        environments=tuple(domains),
        steps=1001,
        steered=lambda steering: _for_domains(Images.steered_defaults(steering, ENCODER_FOR_DOMAINS)),
    )


def _for_domains(space: Space) -> Space:
    """A run's length is in steps, and its batch is each domain's."""
    return {name: choice for name, choice in space.items() if name != "epochs"} | fixed(batch_size=16)
