"""Finding the files of a data set laid out as ``folder/domain/class/image``. It needs no torch."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from asgdro_plugin.data.pictures import IMAGE_SUFFIXES
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)
OTHER_PICTURE_SUFFIXES = (".heic", ".heif", ".jp2", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".dcm")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in os.scandir(folder) if entry.is_dir() and not is_hidden(entry.name))


def images_under(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[str]:
    """In the order of torchvision's ``ImageFolder``, on which the host's splits depend."""
    listing = []
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [child for child in children if not is_hidden(child)]
        listing.append((parent, sorted(names)))
    for parent, names in sorted(listing):
        for name in names:
            if name.lower().endswith(suffixes) and not is_hidden(name):
                yield f"{parent}{os.sep}{name}"
        if unread := [name for name in names if name.lower().endswith(OTHER_PICTURE_SUFFIXES)]:
            log.warning(
                "%d file(s) in %s, such as %s, are left out. Convert them to JPEG.",
                len(unread),
                parent,
                unread[0],
            )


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
    if len(found) != len(environments):
        raise UserError(f"{root} holds {len(found)} domain folders ({', '.join(found) or 'none'}). {layout}")
    return root
