"""The digests of files' contents, remembered so that an unchanged file is read only once."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from asgdro_plugin import progress
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.store import KEY_BYTES, ShardStore

CHUNK_BYTES = 2**17


def file_digests(paths: Sequence[str], cache_root: Path) -> tuple[list[bytes], list[bytes]]:
    """Each file's digest and stamp. Digests are stored by stamp, so an unchanged file is read only once."""
    store = ShardStore(cache_root / "files")
    try:
        stamps = [stamp_of(path) for path in paths]
        path_of = dict(zip(stamps, paths, strict=True))
        known = store.get_many(path_of)
        if len(known) < len(path_of):
            with store.filling():
                known = store.get_many(path_of)
                known |= _read({stamp: path for stamp, path in path_of.items() if stamp not in known}, store)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename} ({error.strerror}). Replace or remove it.") from None
    return [known[stamp] for stamp in stamps], stamps


def _read(path_of: Mapping[bytes, str], store: ShardStore) -> dict[bytes, bytes]:
    fresh = {}
    try:
        with progress.task("Reading files", len(path_of)) as advance:
            for stamp, path in path_of.items():
                whole = hashlib.sha256()
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    while chunk := file.read(CHUNK_BYTES):
                        whole.update(chunk)
                fresh[stamp] = whole.digest()[:KEY_BYTES]
                advance(1)
    finally:
        store.write(fresh)
    return fresh


def stamp_of(path: str) -> bytes:
    """A key that changes whenever the file does. It covers the change time, which cannot be set back."""
    status = os.stat(path)  # noqa: PTH116  Paths are slow by the hundred thousand.
    facts = (os.path.abspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)  # noqa: PTH100
    return digest(ascii(facts).encode())
