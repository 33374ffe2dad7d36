"""Checkpoints: tensors and plain data only, so that loading one never runs code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from asgdro_plugin.errors import UserError
from asgdro_plugin.files import replacing
from asgdro_plugin.runs import migration
from asgdro_plugin.runs.torch_files import read_torch_file
from asgdro_plugin.runs.versions import check_format, stamp


def save_checkpoint(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({**content, **stamp()}, file)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Its content in today's format."""
    content = read_torch_file(path)
    check_format(content, path)
    return migration.checkpoint(content, path)


@contextmanager
def fitting_weights(file: Path) -> Iterator[None]:
    """Around loading a file's weights into a model, so that a misfit is one clear message."""
    try:
        yield
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise UserError(
            f"The weights in {file} do not fit the model that its algorithm builds. "
            "Use the version of the plugin or library that trained it."
        ) from error
