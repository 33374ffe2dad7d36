"""An ``.npz`` file, read as a table whose inputs are the rows of its array ``features``."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.readers.cells import Column, column_of
from asgdro_plugin.data.readers.table import Body, Table, TableLimits, folded
from asgdro_plugin.errors import UserError, first_line

FEATURES = "features"
SPLIT_NAMES = {0: "train", 1: "val", 2: "test"}


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def names_of(width: int) -> list[str]:
    return [f"{FEATURES}[:, {column}]" for column in range(width)]


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except UserError:
        raise
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(
            f"Cannot read {path} ({first_line(error)}). Write it with numpy.savez, from arrays of numbers or "
            "of texts: an array of objects needs pickle, which could run code."
        ) from None


def check_size(path: Path, gigabytes: float) -> None:
    with _opened(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > gigabytes * 1e9:
            raise UserError(
                f"{path} unpacks to over {gigabytes:g} GB. Raise the hyperparameter max_gigabytes."
            )


def of_archive(path: Path, wanted: set[str], limits: TableLimits) -> Table:
    """Its columns are the arrays that are ``wanted``. The features are read apart, by ``features_in``."""
    titles = titles_in(path)

    def read_body() -> Body:
        size = _rows_in(path)
        limits.check_rows(path, size)
        unread = column_of([None] * size)
        is_read = {title: folded(title) in wanted - {FEATURES} for title in titles}
        return Body.of([_column(path, title, size) if is_read[title] else unread for title in titles])

    return Table(path, titles, read_body)


def _rows_in(path: Path) -> int:
    """By the header of the features."""
    with _opened(path) as archive, archive.open(f"{_title(path, FEATURES)}.npy") as file:
        formats: Any = np.lib.format
        is_first = formats.read_magic(file) == (1, 0)
        shape = (formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0)(file)[0]
    return int(shape[0]) if shape else 0


def _column(path: Path, title: str, size: int) -> Column:
    array = _array(path, title)
    if array.shape not in ((size,), (size, 1)):
        raise UserError(
            f"The array {title} of {path} has shape {array.shape}, but features has {size} rows. "
            "Give one value for each."
        )
    names = SPLIT_NAMES if title.casefold() == "split" else {}
    return column_of(names.get(value, value) for value in array.ravel().tolist())


def titles_in(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _title(path: Path, name: str) -> str:
    titles = [title for title in titles_in(path) if title.casefold() == name.casefold()]
    if not titles:
        raise UserError(f"{path} has no array {name!r}. Save one with a row for each example.")
    return titles[0]


def _array(path: Path, name: str) -> NDArray[Any]:
    with _opened(path) as archive, archive.open(f"{_title(path, name)}.npy") as file:
        array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    return array


def features_in(path: Path, width: int | None = None) -> NDArray[Any]:
    return checked_features(_array(path, FEATURES), f"The array features of {path}", width)


def checked_features(given: Any, what: str, width: int | None = None) -> NDArray[Any]:
    features = np.asarray(given)
    if features.ndim != 2 or features.dtype.kind not in "biuf" or width not in (None, features.shape[1]):
        wanted = f"numbers of shape (examples, {width or 'features'})"
        raise UserError(f"{what} is {features.dtype} of shape {features.shape}. Give {wanted}.")
    features = features.astype(np.promote_types(features.dtype, np.float32), copy=False)
    if len(endless := np.argwhere(np.abs(features) >= np.finfo(np.float32).max)):
        raise UserError(
            f"{what} is infinite at {endless[0].tolist()}. Give a finite number, or NaN for a gap."
        )
    return features
