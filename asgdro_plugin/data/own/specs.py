"""The registry entry for a path, with defaults meant to work untuned."""

from pathlib import Path

from asgdro_plugin.data.domains.layout import subfolders
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.manifest import SPLIT_OF
from asgdro_plugin.data.own.tables import read_table
from asgdro_plugin.data.spec import DatasetSpec, DomainScoring
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import fixed


def spec_for(path: Path, columns: Columns) -> DatasetSpec:
    if path.is_file():
        kind, loader = (
            columns.kind_in(read_table(path, columns.landmarks)),
            f"{__package__}.loading:load_table",
        )
        return DatasetSpec(str(path), loader, kind.table_defaults, groupby=(), min_steps=kind.table_min_steps)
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
    space = {name: choice for name, choice in Images.table_defaults.items() if name != "epochs"}
    loader, space = "asgdro_plugin.data.domains.folders:load_own", space | fixed(batch_size=16)
    return DatasetSpec(str(path), loader, space, {}, DomainScoring, tuple(domains), steps=1001)
