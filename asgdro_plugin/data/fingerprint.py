"""The fingerprint of what a run reads. It ignores where files lie, their dates and how a table was saved."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.copies import FileDigests
from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Rows, in_batches
from asgdro_plugin.data.names import however_saved

Words = NDArray[np.uint64]
BATCH_SIZE = 1024


class Fingerprint(NamedTuple):
    """Hashes of a run's data. All are empty for a run that recorded none."""

    examples: str = ""
    """Inputs, labels and the splits that came with the data, in any order."""
    groups: str = ""
    order: str = ""
    """Of the examples as this run's trial splits and numbers them."""

    @property
    def short(self) -> str:
        """One name for the examples and their groups, which all trials share."""
        return hash_of([self.examples.encode(), self.groups.encode()])[:8] if self.examples else ""

    def has_size(self, size: int) -> bool:
        return self.examples.startswith(f"{size} ")


def fingerprint_of(data: GroupedData, file_digests: FileDigests) -> Fingerprint:
    """``file_digests`` gives the digests of image files, which it may have remembered."""
    listing = data.listing
    examples = _example_words(listing, file_digests)
    place_of = np.zeros(listing.rows.max() + 1, np.int64)
    place_of[listing.rows] = np.arange(len(listing.rows))
    splits = [data.train, *data.evaluation.values()]
    as_split = [examples[place_of[split.rows]].tobytes() for split in splits]
    numbers = [split.targets.numpy().tobytes() + split.groups.numpy().tobytes() for split in splits]
    return Fingerprint(
        examples=f"{len(examples)} examples, hash {_in_any_order(examples)}",
        groups=_in_any_order(np.hstack([examples, _values(listing.groups)])),
        order=hash_of([*as_split, *numbers]),
    )


def digest(content: bytes) -> bytes:
    """Of one example, as 16 bytes."""
    return hashlib.sha256(content).digest()[:16]


def _example_words(listing: Listing, file_digests: FileDigests) -> Words:
    """A row of numbers for each example: its input's digest, and its facts."""
    source, rows = listing.source, listing.rows
    if paths := getattr(source, "paths", None):
        inputs = file_digests([paths[row] for row in rows.tolist()])
    else:
        inputs = list(map(digest, _contents(source, rows)))
    return np.hstack([_as_words(inputs), *map(_values, listing.facts)])


def _contents(source: Any, rows: Rows) -> Iterator[bytes]:
    if hasattr(source, "contents"):
        yield from source.contents(rows)
    elif hasattr(source, "texts"):  # As written, so that the tokenizer is a setting and not data.
        yield from (str(source.texts[row]).encode(errors="surrogatepass") for row in rows.tolist())
    else:
        for part in in_batches(rows, BATCH_SIZE):
            batch = source.load(part)
            arrays = [
                tensor.numpy() for tensor in (batch.values() if isinstance(batch, Mapping) else [batch])
            ]
            yield from (b"".join(array[i].tobytes() for array in arrays) for i in range(len(part)))


def _as_words(digests: Iterable[bytes]) -> Words:
    return np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 2)


def _values(coded: Coded) -> Words:
    """Names count and not their numbers, which depend on how they were ordered. -1 takes the empty name."""
    if not coded.names:
        return np.array(coded.codes, np.float64).view(np.uint64)[:, None]
    names = (however_saved(name).encode(errors="surrogatepass") for name in [*coded.names, ""])
    values: Words = _as_words(map(digest, names))[coded.codes, :1]
    return values


def _in_any_order(words: Words) -> str:
    return hash_of([np.sort(np.ascontiguousarray(words).view(f"S{8 * words.shape[1]}")[:, 0]).tobytes()])


def hash_of(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
