"""Finding the files of a data set laid out as ``folder/domain/class/image``. It needs no torch."""

import os
from pathlib import Path

from asgdro_plugin.data.names import may_be_splits
from asgdro_plugin.data.readers.image_files import is_hidden
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError, some_of


def subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not is_hidden(entry.name))


def locate(spec: DatasetSpec, data_dir: Path | None) -> Path:
    """The data set's folder, once it is known to hold the right number of domains."""
    environments = spec.environments or ()
    root = (data_dir or Path("DATA_DIR")) / (spec.folder or "")
    layout = (
        f"{spec.name} is expected as {root}/<domain>/<class>/<image>, with {len(environments)} domain "
        f"folders that sort as {', '.join(environments)}."
    )
    if data_dir is None:
        raise UserError(f"--data_dir is missing. {layout}")
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. {layout} Set --data_dir to the parent of {root.name}.")
    found = subfolders(root)
    inner = [name for name in found if len(subfolders(root / name)) == len(environments)]
    if len(found) != len(environments) and len(inner) == 1:  # Unpacked as PACS/PACS, or PACS/kfold.
        root = root / inner[0]
        found = subfolders(root)
    if len(found) != len(environments):
        raise UserError(f"{root} holds {len(found)} domain folders ({', '.join(found) or 'none'}). {layout}")
    for domain in found:
        classes = subfolders(root / domain)
        if may_be_splits(classes) or classes == ["images"]:
            raise UserError(
                f"{root / domain} holds {some_of(classes)}, which are no classes. {layout} "
                f"To train on it as it lies, give --dataset {root.absolute()}."
            )
    return root
