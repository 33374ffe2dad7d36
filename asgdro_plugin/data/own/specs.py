"""The registry entry for a path, with defaults meant to work untuned."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from asgdro_plugin.data.domains.layout import subfolders
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.folders import opened
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.data.spec import DataRequest, DatasetSpec, DomainScoring
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Space, fixed


def spec_for(path: Path, request: DataRequest) -> DatasetSpec:
    if request.as_released and path.is_dir():
        return _of_domains(path, subfolders(path))
    if not isinstance(found := opened(path, request), Table):
        return _of_domains(path, found.domains)
    return spec_of_table(found, request.columns, f"{__package__}.loading:load_table")


def spec_of_table(table: Table, columns: Columns, loader: Any) -> DatasetSpec:
    kind = columns.kind_in(table)
    spec = DatasetSpec(
        str(table.path), loader, kind.table_defaults, groupby=(), min_steps=kind.table_min_steps
    )
    return replace(spec, revised=kind.revised_defaults)


def _of_domains(path: Path, domains: list[str]) -> DatasetSpec:
    if len(domains) < 2:
        raise UserError(f"{path} has {len(domains)} domain(s), so none can be held out. Correct --layout.")
    loader, space = "asgdro_plugin.data.domains.folders:load_own", _for_domains(Images.table_defaults)
    spec = DatasetSpec(str(path), loader, space, {}, DomainScoring, tuple(domains), steps=1001)
    return replace(spec, revised=lambda given: _for_domains(Images.revised_defaults(given)))


def _for_domains(space: Space) -> Space:
    """A run's length is in steps, and its batch is each domain's."""
    return {name: choice for name, choice in space.items() if name != "epochs"} | fixed(batch_size=16)
