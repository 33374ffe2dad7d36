"""Tables that must be unpacked first."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asgdro_plugin.data.readers.image_files import is_hidden
from asgdro_plugin.errors import UserError, first_line

CHUNK_BYTES = 2**24


def _only_member(path: Path) -> Any:
    archive = zipfile.ZipFile(path)
    names = [n for n in archive.namelist() if not (n.endswith("/") or any(map(is_hidden, n.split("/"))))]
    if len(names) != 1:
        raise UserError(f"{path} holds {len(names):,} files, and not one table. Unpack it.")
    return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def format_of(path: Path) -> str:
    """The suffix, beneath that of any compression."""
    return Path(path.stem if path.suffix.lower() in OPENERS else path.name).suffix.lower()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(
            f"{path} is no whole {path.suffix} file ({first_line(error)}). Save it again, with no password."
        ) from None


def check_size(path: Path, size: int, gigabytes: float) -> None:
    if size > gigabytes * 1e9:
        raise UserError(
            f"{path} unpacks to over {gigabytes:g} GB. Raise the hyperparameter max_table_gigabytes."
        )


def unpacked(path: Path, gigabytes: float) -> bytes:
    """A file's content, whether or not it is compressed."""
    if not (opener := OPENERS.get(path.suffix.lower())):
        return path.read_bytes()
    chunks: list[bytes] = []
    with reading(path), opener(path) as file:
        while chunk := file.read(CHUNK_BYTES):
            chunks.append(chunk)
            check_size(path, sum(map(len, chunks)), gigabytes)
    return b"".join(chunks)
