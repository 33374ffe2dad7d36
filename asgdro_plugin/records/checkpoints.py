"""Checkpoints: tensors and plain data only, so that loading one never runs code."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.records.files import replacing
from asgdro_plugin.records.versions import check_format, stamp


def save_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({**content, **stamp()}, file)


def check_checksums(path: Path) -> None:
    """``torch.load`` does not, so it would take damaged weights as they are."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"it is damaged: {damaged} fails its checksum")


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        check_checksums(path)
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(
            f"Cannot read the checkpoint {path} ({first_line(error).split('. ')[0]}). "
            "Restore it from a copy, or train again into a new folder."
        ) from error
    check_format(content, path)
    return content


def load_weights(model: torch.nn.Module, weights: Mapping[str, Any], file: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights in {file} do not fit the model that its algorithm builds. "
            "Use the version of the plugin or library that trained it."
        ) from error
