"""Reading a file of torch's as tensors and plain data, so that no code in it runs."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from asgdro_plugin.errors import UserError, first_line


def check_checksums(path: Path) -> None:
    """Refuse a damaged archive, whose weights ``torch.load`` would take as they are."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"it is damaged: {damaged} fails its checksum")


def read_torch_file(path: Path) -> dict[str, Any]:
    try:
        check_checksums(path)
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(
            f"Cannot read the checkpoint {path} ({first_line(error).split('. ')[0]}). "
            "Restore it from a copy, or train again into a new folder."
        ) from error
    return content
