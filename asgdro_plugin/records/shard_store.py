"""A map from short keys to rows of numbers, on disk, that any number of jobs can share.

It is a folder of small files that are written whole, never changed, and checksummed. So writers cannot
corrupt each other even without a lock, and damage loses only the entries of one file.
"""

import io
import logging
import os
import uuid
import zipfile
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from glob import escape, glob
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Settings, option
from asgdro_plugin.records.files import replacing

log = logging.getLogger(__name__)
Row = NDArray[Any]
KEY_BYTES = 16
LAYOUT = "v1"


class Caching(Settings):
    cache_dir: str | None = option(None, "Where computed features are kept", affects_results=False)

    def cache_root(self) -> Path:
        users = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "asgdro"
        return Path(self.cache_dir or os.environ.get("ASGDRO_CACHE_DIR") or users).expanduser() / LAYOUT


def _array(shard: zipfile.ZipFile, name: str) -> Row:
    """Read whole first: the checksum is verified only at the end, where ``np.load`` may never get."""
    array: Row = np.load(io.BytesIO(shard.read(f"{name}.npy")))
    return array


class ShardStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writable = True

    def read(self, keys: Collection[bytes]) -> dict[bytes, Row]:
        """The rows of those keys that the store has."""
        found: dict[bytes, Row] = {}
        for path in sorted(map(Path, glob(f"{escape(str(self._folder))}/*.npz"))):  # noqa: PTH207  It never raises.
            try:
                with zipfile.ZipFile(path) as shard:
                    stored = _array(shard, "keys").view(f"V{KEY_BYTES}").ravel().tolist()
                    hits = [i for i, key in enumerate(stored) if key in keys and key not in found]
                    if hits:
                        found.update(zip([stored[i] for i in hits], _array(shard, "rows")[hits], strict=True))
            except OSError:  # It may be sound, and only out of reach.
                continue
            except Exception:  # Damage shows as any of several errors.
                log.warning("%s is damaged. What it held will be computed again.", path)
                with suppress(OSError):
                    path.unlink()
        return found

    def write(self, rows: Mapping[bytes, Row]) -> None:
        if not rows or not self._writable:
            return
        keys = np.frombuffer(b"".join(rows), np.uint8).reshape(-1, KEY_BYTES)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._folder / f"{uuid.uuid4().hex}.npz") as file:
                np.savez(file, keys=keys, rows=np.stack(list(rows.values())))
        except (OSError, UserError):
            self._writable = False
            log.warning("Cannot write to the cache %s. That only makes later jobs slower.", self._folder)

    def completed(
        self, wanted: Mapping[bytes, Any], fill: Callable[[Any], dict[bytes, Row]]
    ) -> dict[bytes, Row]:
        """``fill`` computes what the store lacks, after any other job's turn, so the work is done once."""
        if len(found := self.read(wanted)) == len(wanted):
            return found
        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # The lock only saves time.
                self._folder.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self._folder / ".lock")
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    log.warning("Waiting for another job to fill the cache %s.", self._folder)
                    held.enter_context(lock.acquire())
            found |= self.read(wanted.keys() - found.keys())
            return found | fill({key: each for key, each in wanted.items() if key not in found})
