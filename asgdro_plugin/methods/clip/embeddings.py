"""Image embeddings, computed once per (weights, preprocessing, picture) and kept on disk.

A picture is known by a hash of its bytes, so a changed file never gets a stale entry and a moved one
keeps its own. A second table remembers each file's hash by its path, size and times, so a warm job does
not even read the files.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.grouped import Rows, Source, Split
from asgdro_plugin.data.inputs.decoding import Decoder, reading
from asgdro_plugin.data.inputs.images import Transform
from asgdro_plugin.data.loading import InOrder, load_batches
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.clip.frozen import FrozenClip
from asgdro_plugin.records.shard_store import KEY_BYTES, Row, ShardStore

BATCH_SIZE = 32
SECONDS_BETWEEN_WRITES = 30  # An interrupted job loses no more work than this.


def _key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


@dataclass(frozen=True)
class _CheckedFiles:
    paths: Sequence[str]
    keys: Sequence[bytes]
    decoder: Decoder
    transform: Transform

    def load(self, rows: Rows) -> Tensor:
        images = []
        for row in rows.tolist():
            with reading(self.paths[row]):
                content = Path(self.paths[row]).read_bytes()
            if _key(content) != self.keys[row]:
                raise UserError(f"{self.paths[row]} changed while it was being read. Run the command again.")
            images.append(self.transform(self.decoder(self.paths[row], content)))
        return torch.stack(images)


@dataclass(frozen=True)
class _Pixels:
    images: Tensor
    transform: Callable[[Tensor], Tensor]

    def load(self, rows: Rows) -> Tensor:
        return self.transform(self.images[rows])


class Embedder:
    def __init__(self, clip: FrozenClip, root: Path, workers: int | None) -> None:
        self.clip, self._workers = clip, workers
        precision = str(next(clip.model.visual.parameters()).dtype).removeprefix("torch.")
        self._embeddings = ShardStore(root / "embeddings" / f"{clip.encoder_key}-{precision}")
        self._file_hashes = ShardStore(root / "files")

    def of_files(self, paths: Sequence[str], decoder: Decoder | None = None) -> Tensor:
        keys = self._content_keys(paths)
        decoder = decoder or Decoder()
        entries = [_key(b"as a viewer" + key) for key in keys] if decoder.as_viewer else keys
        return self._embedded(
            entries, _CheckedFiles(paths, keys, decoder, self.clip.preprocess), self._workers
        )

    def of_tensors(self, images: Tensor) -> Tensor:
        """For pictures in [0, 1] that a data set holds in memory."""
        if images.ndim != 4 or images.shape[1] > 3:
            raise UserError(f"CLIP needs pictures, but the inputs have shape {tuple(images.shape[1:])}.")
        kind = f"{tuple(images.shape[1:])}{images.dtype}".encode()
        keys = [_key(kind + image.numpy().tobytes()) for image in images]
        return self._embedded(keys, _Pixels(images, self.clip.preprocess_tensors), workers=0)

    def _content_keys(self, paths: Sequence[str]) -> list[bytes]:
        stamps = [_stamp(path) for path in paths]
        known = self._file_hashes.completed(dict(zip(stamps, paths, strict=True)), self._hash)
        return [known[stamp].tobytes() for stamp in stamps]

    def _hash(self, path_of: dict[bytes, str]) -> dict[bytes, Row]:
        hashed = {}
        with progress.task("Reading images", len(path_of)) as advance:
            try:
                for stamp, path in path_of.items():
                    with reading(path):
                        hashed[stamp] = np.frombuffer(_key(Path(path).read_bytes()), np.uint8)
                    advance(1)
            finally:
                self._file_hashes.write(hashed)
        return hashed

    def _embedded(self, keys: Sequence[bytes], source: Source, workers: int | None) -> Tensor:
        row_of = {key: row for row, key in enumerate(keys)}
        found = self._embeddings.completed(row_of, lambda missing: self._encode(missing, source, workers))
        return torch.from_numpy(np.stack([found[key] for key in keys]))

    def _encode(self, row_of: dict[bytes, int], source: Source, workers: int | None) -> dict[bytes, Row]:
        keys, unused = iter(row_of), torch.zeros(len(row_of))
        split = Split(source, np.fromiter(row_of.values(), np.int64), unused, unused)
        order, device = InOrder(len(split), BATCH_SIZE), self.clip.identity.device
        encoded: dict[bytes, Row] = {}
        unsaved: dict[bytes, Row] = {}
        saved_at = time.monotonic()
        # TF32 would make an entry depend on the GPU that filled it.
        with (
            progress.task("Encoding images", len(split)) as advance,
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            try:
                for batch in load_batches(
                    split, order, order.numbers, seed=0, workers=workers, device=device
                ):
                    rows = {next(keys): row for row in self.clip.embed(batch.inputs).cpu().numpy()}
                    encoded |= rows
                    unsaved |= rows
                    if time.monotonic() - saved_at > SECONDS_BETWEEN_WRITES:
                        self._embeddings.write(unsaved)
                        unsaved, saved_at = {}, time.monotonic()
                    advance(len(rows))
            finally:
                self._embeddings.write(unsaved)
        return encoded


def _stamp(path: str) -> bytes:
    """Changes whenever the file does: unlike the modification time, the change time cannot be set back."""
    with reading(path):
        status = os.stat(path)  # noqa: PTH116  Paths are slow by the hundred thousand.
    facts = (os.path.abspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)  # noqa: PTH100
    return _key(ascii(facts).encode())
