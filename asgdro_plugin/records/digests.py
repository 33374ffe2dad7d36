"""The digest of an example's content, whatever its file is called and wherever that lies."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from asgdro_plugin import progress
from asgdro_plugin.errors import UserError
from asgdro_plugin.records.shard_store import KEY_BYTES, ShardStore


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def file_digests(paths: Sequence[str], cache_root: Path) -> tuple[list[bytes], list[bytes]]:
    """The digests, and the stamps that they are remembered under, so an unchanged file is not read again."""
    store, fresh = ShardStore(cache_root / "files"), {}
    try:
        stamps = [stamp_of(path) for path in paths]
        path_of = dict(zip(stamps, paths, strict=True))
        store.missing(path_of)
        known = {stamp: found for stamp in path_of if (found := store.get(stamp))}
        with progress.task("Reading files", len(path_of) - len(known)) as advance:
            for stamp in (stamp for stamp in path_of if stamp not in known):
                fresh[stamp] = digest(Path(path_of[stamp]).read_bytes())
                advance(1)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename} ({error.strerror}). Replace or remove it.") from None
    finally:
        store.write(fresh)
    return [known.get(stamp) or fresh[stamp] for stamp in stamps], stamps


def stamp_of(path: str) -> bytes:
    """Changes whenever the file does: unlike the modification time, the change time cannot be set back."""
    status = os.stat(path)  # noqa: PTH116  Paths are slow by the hundred thousand.
    facts = (os.path.abspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)  # noqa: PTH100
    return digest(ascii(facts).encode())
