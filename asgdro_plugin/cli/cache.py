"""``asgdro cache``"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from rich.filesize import decimal

from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.config.flags import (
    CacheFolder,
)
from asgdro_plugin.features.options import Caching


@dataclass(frozen=True, kw_only=True)
class Options(CacheFolder):
    clear: Annotated[bool, Flag("Delete its files. Runs lose nothing, and compute again what they need.")] = (
        False
    )


def main(options: Options) -> None:
    """Show where the feature cache is, and its size.

    Examples:
        asgdro cache
        asgdro cache --clear
    """
    cache, size = Caching(cache_dir=str(options.cache_dir) if options.cache_dir else None), 0
    for file in cache.cache_files():
        with suppress(FileNotFoundError):  # A job may be renaming it.
            size += file.stat().st_size
            if options.clear:
                file.unlink()
    print(f"{'Cleared ' * options.clear}{decimal(size)} in {cache.cache_root().parent}")
