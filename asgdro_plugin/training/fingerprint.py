"""The fingerprint of what a run reads. It ignores where files lie, their dates and how a table was saved."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Rows, in_batches
from asgdro_plugin.data.names import however_saved
from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.data.spec import DataRequest, DatasetSpec, is_path
from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.records.digests import digest, file_digests
from asgdro_plugin.records.shard_store import Caching

Words = NDArray[np.uint64]
BATCH_SIZE = 1024


class Fingerprint(NamedTuple):
    """A run of the first release has only the last."""

    examples: str = ""
    """Inputs, labels and the splits that came with the data, in any order."""
    groups: str = ""
    order: str = ""
    """Of the examples as this run's trial splits and numbers them."""
    released: str = ""
    """The first release's: labels and groups as split, and a table's cells, but no image's bytes."""

    @property
    def short(self) -> str:
        return _hash([self.examples.encode(), self.groups.encode()])[:8]

    def is_found_in(self, present: "Fingerprint", *, in_order: bool = True) -> bool:
        """By the formula that it was stored with. ``present`` must be split as it was."""
        if not self.examples:
            return self.released in ("", present.released)
        return self[:2] == present[:2] and (self.order == present.order or not in_order)


def fingerprint_of(data: GroupedData, spec: DatasetSpec, request: DataRequest) -> Fingerprint:
    root, listing = Caching.of(request.hparams).cache_root(), data.listing
    examples, groups = _words(listing, root)
    place_of = np.zeros(listing.rows.max() + 1, np.int64)
    place_of[listing.rows] = np.arange(len(listing.rows))
    splits = [data.train, *data.evaluation.values()]
    coded = [split.targets.numpy().tobytes() + split.groups.numpy().tobytes() for split in splits]
    order = _hash([*(examples[place_of[split.rows]].tobytes() for split in splits), *coded])
    released = _hash([f"{data.task.class_names!r}{data.inputs_digest}".encode(), *coded])[:12]
    # The first release ordered names as text, so its formula would differ on the same data.
    is_renumbered = (
        spec.is_own
        and not request.as_released
        and not all(map(_is_sorted, (data.task.class_names, data.task.group_names)))
    )
    if request.trial_seed and may_draw_by_trial(spec.name):
        examples, groups = _words(spec.load(replace(request, trial_seed=0)).listing, root)
    return Fingerprint(
        f"{len(examples)} examples, hash {_in_any_order(examples)}",
        _in_any_order(np.hstack([examples, groups])),
        order,
        "" if is_renumbered else f"{len(data.train)} training examples, hash {released}",
    )


def _is_sorted(names: tuple[str, ...]) -> bool:
    return list(names) == sorted(names)


def may_draw_by_trial(dataset: str) -> bool:
    """A plugin's loader may draw anything, so its data is known by what trial 0 gets."""
    return not is_path(dataset) and dataset not in DATASETS.built_in()


def weights_digests(hparams: Mapping[str, Any]) -> dict[str, str]:
    """For each hyperparameter that names local weights, what stands for them wherever they lie."""
    digests = {}
    for name, value in hparams.items():
        if traits_of(name).may_be_path and value and (path := Path(value)).is_absolute() and path.exists():
            inside = (file for file in path.glob("[!.]*") if file.is_file() and file.suffix != ".md")
            files = sorted(inside) if path.is_dir() else [path]
            found, _ = file_digests(list(map(str, files)), Caching.of(hparams).cache_root())
            digests[name] = f"weights {_hash(found)}"
    return digests


def _words(listing: Listing, cache_root: Path) -> tuple[Words, Words]:
    """A row of numbers for each example, and one for its group."""
    source, rows = listing.source, listing.rows
    if paths := getattr(source, "paths", None):
        inputs = file_digests([paths[row] for row in rows.tolist()], cache_root)[0]
    else:
        inputs = list(map(digest, _contents(source, rows)))
    return np.hstack([_as_words(inputs), *map(_values, listing.facts)]), _values(listing.groups)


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
    return _hash([np.sort(np.ascontiguousarray(words).view(f"S{8 * words.shape[1]}")[:, 0]).tobytes()])


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
