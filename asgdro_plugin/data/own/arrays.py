"""An ``.npz`` file, read as a table whose inputs are the rows of its array ``features``."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def titles_in(path: Path) -> list[str]:
    with _opened(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _array(path: Path, name: str) -> NDArray[Any]:
    titles = [title for title in titles_in(path) if title.casefold() == name.casefold()]
    if not titles:
        raise UserError(f"{path} has no array {name!r}. Save one with a row for each example.")
    with _opened(path) as archive, archive.open(f"{titles[0]}.npy") as file:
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


def columns_in(path: Path, wanted: set[str]) -> list[Sequence[Any]]:
    """Arrays that nothing asks for are not read. Each row of features stands as its digest."""
    features, columns = features_in(path), list[Sequence[Any]]()
    for title in titles_in(path):
        if title.casefold() == FEATURES:
            columns.append([hashlib.sha256(row.tobytes()).hexdigest()[:32] for row in features])
        elif title.casefold() not in wanted:
            columns.append([""] * len(features))
        elif (array := _array(path, title)).shape not in ((len(features),), (len(features), 1)):
            raise UserError(
                f"The array {title} of {path} has shape {array.shape}, "
                f"but features has {len(features)} rows. Give one value for each."
            )
        else:
            names = SPLIT_NAMES if title.casefold() == "split" else {}
            columns.append([names.get(value, value) for value in array.ravel().tolist()])
    return columns
