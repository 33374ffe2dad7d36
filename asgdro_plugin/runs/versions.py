"""The version of our file formats, and of the libraries that made a result."""

import platform
from collections.abc import Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from asgdro_plugin.errors import UserError

FORMAT_VERSION = 2
LIBRARIES = (
    "transformers",
    "asgdro_plugin",
    "torch",
    "torchvision",
    "timm",
    "numpy",
    "wilds",
    "open_clip_torch",
)


def installed_version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


@cache
def library_versions() -> dict[str, str]:
    found = {name: v for name in LIBRARIES if (v := installed_version(name))}
    return {"python": platform.python_version(), **found}


def stamp() -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "versions": library_versions()}


def check_format(content: Mapping[str, Any], path: Path) -> None:
    """DomainBed's records carry no version, and pass."""
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise UserError(
            f"{path} is in format {content['format_version']}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade asgdro_plugin."
        )
