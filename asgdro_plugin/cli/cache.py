"""``asgdro cache``"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from asgdro_plugin.records.shard_store import Caching


@dataclass(frozen=True)
class Options:
    """Show where the feature cache is, and its size."""

    cache_dir: Path | None = None
    """The cache's folder. Without it, ASGDRO_CACHE_DIR, or ~/.cache/asgdro."""
    clear: bool = False
    """Delete its files. Runs lose nothing, and compute again what they need."""


def main(options: Options) -> None:
    cache, size = Caching(cache_dir=str(options.cache_dir) if options.cache_dir else None), 0
    for file in cache.cache_files():
        with suppress(FileNotFoundError):  # A job may be renaming it.
            size += file.stat().st_size
            if options.clear:
                file.unlink()
    print(f"{'Cleared ' * options.clear}{decimal(size)} in {cache.cache_root().parent}")
