"""Tables that must be unpacked first: compressed files and workbooks."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asgdro_plugin.data.inputs.decoding import is_hidden
from asgdro_plugin.errors import UserError, first_line

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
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
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(
            f"{path} is no whole {path.suffix} file ({first_line(error)}). Save it again, with no password."
        ) from None


def _check_size(path: Path, size: int, gigabytes: float) -> None:
    if size > gigabytes * 1e9:
        raise UserError(
            f"{path} unpacks to over {gigabytes:g} GB. Raise the hyperparameter max_table_gigabytes."
        )


def unpacked(path: Path, gigabytes: float) -> bytes | None:
    """None for a file that is not compressed."""
    if not (opener := OPENERS.get(path.suffix.lower())):
        return None
    chunks: list[bytes] = []
    with _reading(path), opener(path) as file:
        while chunk := file.read(CHUNK_BYTES):
            chunks.append(chunk)
            _check_size(path, sum(map(len, chunks)), gigabytes)
    return b"".join(chunks)


def sheets_of(path: Path, gigabytes: float) -> dict[str, list[list[Any]]]:
    """The rows of each visible sheet, from its first, with the values that formulas last had."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _reading(path):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()), gigabytes)
        with CalamineWorkbook.from_path(path) as book:
            names = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            return {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
