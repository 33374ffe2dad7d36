"""The feature cache: a frozen part's outputs, computed once for each (weights, preprocessing, content)."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from rich.filesize import decimal
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.batches import Batch, load_batches, to_device
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import GroupedData, Inputs, Rows, Source, Split, in_batches
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.data.inputs.texts import Tokens
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.features.batching import BATCH_SIZE, batches_of
from asgdro_plugin.features.digests import file_digests, stamp_of
from asgdro_plugin.features.store import ShardStore
from asgdro_plugin.features.threads import side_by_side
from asgdro_plugin.models.encoders.texts import MASK
from asgdro_plugin.models.frozen import FEATURES, Frozen, same_in_every_job
from asgdro_plugin.models.full_precision import full_precision
from asgdro_plugin.models.products import has_bfloat16

log = logging.getLogger(__name__)
BATCHES_WORTH_A_TRIAL = 8
MOST_SHARES, EXAMPLES_FOR_A_SHARE = 16, 512
SECONDS_BETWEEN_WRITES = 30  # An interrupted job loses no more work than this.
MOST_BYTES_BETWEEN_WRITES = 2**26
MOST_BYTES_IN_MEMORY = 2**27


@dataclass
class _Memory:
    """The first entries of a store that fit."""

    entries: dict[bytes, bytes] = field(default_factory=dict)
    room: int = MOST_BYTES_IN_MEMORY


_between_jobs: Callable[[Path], _Memory] | None = None


def keep_features_between_jobs() -> None:
    """From now on this process keeps what it read from its latest store. An entry never goes stale."""
    global _between_jobs
    _between_jobs = lru_cache(1)(lambda folder: _Memory())


@dataclass(frozen=True)
class FeatureCache:
    """A frozen part, the function that runs it, and where its outputs are stored."""

    frozen: Frozen
    encode: Callable[[Inputs], Tensor]
    root: Path | None
    """The cache's folder, or None to store nothing."""
    workers: int | None = None
    by_token: bool = False
    """Whether there is a row of features for each token of a text."""
    width: int | None = None
    """That of an example's one vector, where it is known without encoding any."""

    def over(self, data: GroupedData, wrap: Callable[["Features"], Source]) -> GroupedData:
        """The same splits over features, except those whose inputs are randomly augmented."""
        splits = [data.train, *data.evaluation.values()]
        sources = {id(s.source): s.source for s in splits if not getattr(s.source, "is_random", False)}
        rows = {
            key: np.unique(np.concatenate([s.rows for s in splits if id(s.source) == key])) for key in sources
        }
        made = {key: wrap(self.of(source, rows[key])) for key, source in sources.items()}
        train, *others = (replace(split, source=made.get(id(split.source), split.source)) for split in splits)
        return replace(data, train=train, evaluation=dict(zip(data.evaluation, others, strict=True)))

    def of(self, source: Source, rows: Rows) -> "Features":
        features = Features(self, source, rows)
        features.fill()
        return features


class Features:
    """A source of features. Any that the store lacks, even in mid-run, are computed when asked for."""

    loads_in_process, is_random = True, False

    def __init__(self, cache: FeatureCache, source: Source, rows: Rows) -> None:
        if isinstance(source, ImageFiles) and cache.root:  # Each picture is needed once.
            source = replace(source, kept=None)
        self.source = source
        self._cache = cache
        self._store: ShardStore | None = None
        self._memory = _Memory()
        # These three are by row.
        self._keys: dict[int, bytes] = {}
        self._stamps: dict[int, bytes] = {}
        self._sizes: dict[int, int] = {}
        sample = torch.zeros(cache.width) if cache.width else self._encoded_now(source.load(rows[:1]))[0]
        self._shape = (-1, *sample.shape[1:])  # An entry's first axis may count tokens.
        self._unit_bytes = (sample[0] if cache.by_token else sample).nbytes
        if cache.root:
            frozen = cache.frozen
            precision = frozen.dtype if frozen.precision == "float32" else frozen.precision
            recipe = repr([frozen.known_as.features, precision, getattr(source, "recipe", None)])
            self._store = ShardStore(cache.root / "features" / digest(recipe.encode()).hex())
            if _between_jobs:
                self._memory = _between_jobs(self._store.folder)
            if isinstance(source, ImageFiles):
                self._key_by_files(source, rows, cache.root)
            elif isinstance(source, Tokens) and not cache.by_token:
                self._key_by_texts(source, rows)
            else:
                self._key_by_values(rows)

    def _key_by_files(self, source: ImageFiles, rows: Rows, root: Path) -> None:
        """Key each picture by its file's content and any edit that is made to it."""
        contents, stamps = file_digests([source.paths[row] for row in rows.tolist()], root)
        self._stamps = dict(zip(rows.tolist(), stamps, strict=True))
        for row, content in zip(rows.tolist(), contents, strict=True):
            edit = source.edits.get(row)
            self._keys[row] = digest(content + repr(edit).encode()) if edit else content

    def _key_by_texts(self, source: Tokens, rows: Rows) -> None:
        """Key each text as it is written, so that finding it needs no tokenizer."""
        for row, text in zip(rows.tolist(), source.texts_at(rows), strict=True):
            self._keys[row] = digest(text.encode(errors="surrogatepass"))

    def _key_by_values(self, rows: Rows) -> None:
        """Key each example by its shape, type and values."""
        unprocessed = getattr(self.source, "pictures", self.source)
        for part in in_batches(rows, BATCH_SIZE):
            for row, example in zip(part.tolist(), _examples(unprocessed.load(part)), strict=True):
                form = f"{example.shape}{example.dtype}"
                self._keys[row] = digest(form.encode() + example.numpy().tobytes())
                self._sizes[row] = len(example)

    def fill(self) -> None:
        """Compute what the store lacks. Jobs that start together each take the next free share of it."""
        store = self._store
        if not store:
            return
        row_of = {key: row for row, key in self._keys.items()}
        if row_of.keys() <= self._memory.entries.keys():
            return
        missing = store.missing(row_of)
        if not missing:
            return
        self._announce(store, [row_of[key] for key in missing])
        keys = list(row_of)
        count = min(MOST_SHARES, math.ceil(len(keys) / EXAMPLES_FOR_A_SHARE))
        left = len(missing)
        with progress.task("Computing features", left) as advance, closing(store.shares(count)) as shares:
            for share in shares:
                lacking = set(store.missing(row_of))
                advance(left - len(lacking))  # What other jobs have done meanwhile
                rows = [row_of[key] for key in keys[share::count] if key in lacking]
                left = len(lacking) - len(rows)
                if rows and not self._fill(store, rows, advance):
                    break

    def _size_of(self, row: int) -> int:
        return self._sizes.get(row, 1)

    def _announce(self, store: ShardStore, rows: list[int]) -> None:
        needed = self._unit_bytes * (sum(map(self._size_of, rows)) if self._cache.by_token else len(rows))
        log.info(
            "Caching the features of %s examples: %s in %s.", f"{len(rows):,}", decimal(needed), store.folder
        )
        frozen = self._cache.frozen
        if frozen.precision == "bfloat16" and frozen.identity.is_cpu and not has_bfloat16():
            warn_once("This CPU cannot multiply in bfloat16, so feature_precision gains no speed here.")
        if needed > store.free_bytes():
            raise UserError(
                f"The cache needs {decimal(needed)}, but its disk has {decimal(store.free_bytes())} free. "
                'Run `asgdro cache --clear`, give another --cache_dir, or set "feature_cache": false.'
            )

    def _fill(self, store: ShardStore, rows: list[int], advance: Callable[[int], None]) -> bool:
        """Compute and store these rows' features, and return whether the store has room for more."""
        device = self._cache.frozen.identity.device
        is_shared_out = device.type == "cpu" and self._cache.frozen.is_quick
        plan = batches_of(self.source, np.array(rows), for_one_core=is_shared_out)
        split = Split(self.source, np.array(rows), torch.tensor(rows), torch.tensor(rows))
        batches = load_batches(
            split, plan.__getitem__, range(len(plan)), seed=0, workers=self._cache.workers, device=device
        )

        def encoded(batch: Batch) -> tuple[list[int], list[Tensor]]:
            return batch.groups.tolist(), self._encoded(batch.inputs)

        results = side_by_side(encoded, batches) if is_shared_out else (encoded(each) for each in batches)
        with _alike_everywhere(), closing(batches), closing(results):
            if is_shared_out and len(plan) >= BATCHES_WORTH_A_TRIAL:
                self._find_shortcuts(self.source.load(np.array(rows[:1])))
            return self._write_as_they_come(store, results, advance)

    def _find_shortcuts(self, first: Inputs) -> None:
        """On noise. A plain picture, or a short text, could make any layer seem to treat its tokens alike."""
        if isinstance(first, Tensor) and first.ndim == 4:
            noise = torch.randn_like(first)
            self._cache.frozen.find_shortcuts(lambda: self._cache.encode(noise))

    def _write_as_they_come(
        self,
        store: ShardStore,
        results: Iterator[tuple[list[int], list[Tensor]]],
        advance: Callable[[int], None],
    ) -> bool:
        unsaved: dict[bytes, bytes] = {}
        saved_at, size = time.monotonic(), 0
        try:
            for rows, features in results:
                unsaved |= self._entries(rows, features)
                size += sum(each.nbytes for each in features)
                advance(len(rows))
                is_late = time.monotonic() - saved_at > SECONDS_BETWEEN_WRITES
                if is_late or size > MOST_BYTES_BETWEEN_WRITES:
                    has_room = store.write(unsaved)
                    unsaved, saved_at, size = {}, time.monotonic(), 0
                    if not has_room:
                        break
        finally:
            has_room = store.write(unsaved)
        return has_room

    def _entries(self, rows: Sequence[int], features: Sequence[Tensor]) -> dict[bytes, bytes]:
        if isinstance(self.source, ImageFiles):
            for row in rows:
                path = self.source.paths[row]
                if stamp_of(path) != self._stamps[row]:
                    raise UserError(f"{path} changed while it was being read. Run the command again.")
        return {self._keys[row]: each.numpy().tobytes() for row, each in zip(rows, features, strict=True)}

    def _encoded(self, inputs: Inputs) -> list[Tensor]:
        outputs = self._cache.encode(to_device(inputs, self._cache.frozen.identity.device)).float().cpu()
        return list(outputs) if not self._cache.by_token else _unpadded(outputs, inputs[MASK])

    def _encoded_now(self, inputs: Inputs) -> list[Tensor]:
        with _alike_everywhere():
            return self._encoded(inputs)

    def _stored(self, row: int) -> bytes | None:
        content = self._store.get(self._keys[row]) if self._store else None
        if content and len(content) <= self._memory.room:
            self._memory.entries[self._keys[row]] = content
            self._memory.room -= len(content)
        return content

    def load(self, rows: Rows) -> Tensor:
        """These rows' features. Where each token has its own, the examples come end to end."""
        in_memory, key_of = self._memory.entries.get, self._keys.get
        stored = [in_memory(key_of(row, b"")) or self._stored(row) for row in rows.tolist()]
        if lacking := [place for place, content in enumerate(stored) if not content]:
            batches = map(self.source.load, in_batches(rows[lacking], BATCH_SIZE))
            features = [each for batch in batches for each in self._encoded_now(batch)]
            if self._store:
                self._store.write(self._entries(rows[lacking].tolist(), features))
            for place, each in zip(lacking, features, strict=True):
                stored[place] = each.numpy().tobytes()
        flat = torch.frombuffer(bytearray().join(stored), dtype=torch.float32)  # type: ignore[arg-type]
        return flat.view(self._shape) if self._cache.by_token else flat.view(len(rows), *self._shape)


@dataclass(frozen=True)
class Named:
    """Features as a ``WhollyFrozen`` takes them."""

    features: Features
    by_token: bool
    loads_in_process, is_random = True, False

    def load(self, rows: Rows) -> Inputs:
        found = self.features.load(rows)
        if not self.by_token:
            return {FEATURES: found}
        tokens = self.features.source.load(rows)
        padded = found.new_zeros(*tokens[MASK].shape, found.shape[-1])
        padded[tokens[MASK].bool()] = found
        return {**tokens, FEATURES: padded}


@contextmanager
def _alike_everywhere() -> Iterator[None]:
    """TF32 would make an entry depend on the GPU that filled it, and a draw would shift the run's own."""
    exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    with full_precision(), exact, same_in_every_job():
        yield


def _unpadded(batch: Tensor, mask: Tensor) -> list[Tensor]:
    return [example[seen] for example, seen in zip(batch, mask.bool().cpu(), strict=True)]


def _examples(inputs: Inputs) -> list[Tensor]:
    if not isinstance(inputs, Mapping):
        return list(inputs)
    return _unpadded(torch.stack([inputs[name] for name in sorted(inputs)], dim=-1), inputs[MASK])
