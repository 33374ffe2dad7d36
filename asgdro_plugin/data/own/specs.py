"""The registry entry for a path, with defaults meant to work untuned."""

from dataclasses import replace
from pathlib import Path

from asgdro_plugin.data.domains.layout import subfolders
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.manifest import SPLIT_OF
from asgdro_plugin.data.own.tables import read_table
from asgdro_plugin.data.spec import DatasetSpec, DomainScoring
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Space, fixed


def spec_for(path: Path, columns: Columns) -> DatasetSpec:
    if path.is_file():
        kind, loader = (
            columns.kind_in(read_table(path, columns.landmarks)),
            f"{__package__}.loading:load_table",
        )
        spec = DatasetSpec(str(path), loader, kind.table_defaults, groupby=(), min_steps=kind.table_min_steps)
        return replace(spec, revised=kind.revised_defaults)
    domains = subfolders(path)
    if len(domains) < 2 or not all(subfolders(path / domain) for domain in domains):
        odd = next((f"{path / d} has no class folders" for d in domains if not subfolders(path / d)), None)
        raise UserError(
            f"A folder must be laid out as {path}/<domain>/<class>/<image>, with two domains or more, but "
            f"{odd or f'it has {len(domains)}'}. For other layouts, list the images in a table."
        )
    if {name.lower() for name in domains} <= SPLIT_OF.keys():
        raise UserError(
            f"The folders in {path} ({', '.join(domains)}) are splits, not domains. "
            "List the images in a table with the columns path, label, group and split."
        )
    loader, space = "asgdro_plugin.data.domains.folders:load_own", _for_domains(Images.table_defaults)
    spec = DatasetSpec(str(path), loader, space, {}, DomainScoring, tuple(domains), steps=1001)
    return replace(spec, revised=lambda given: _for_domains(Images.revised_defaults(given)))


def _for_domains(space: Space) -> Space:
    """A run's length is in steps, and its batch is each domain's."""
    return {name: choice for name, choice in space.items() if name != "epochs"} | fixed(batch_size=16)
