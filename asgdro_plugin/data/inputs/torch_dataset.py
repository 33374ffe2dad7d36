"""Inputs that stay in a torch ``Dataset`` until they are drawn: tensors, or PIL pictures."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from asgdro_plugin.config.distributions import Space, fixed
from asgdro_plugin.data.copies import FileDigests, Keys, keys_of
from asgdro_plugin.data.grouped import Inputs, Rows, Source, Sources, Task
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.errors import UserError

TENSORS, COLUMN = "tensors", "input"
BY_SPLIT = 'Pass {"train": ..., "val": ..., "test": ...}, with random changes in the first alone.'


@dataclass(frozen=True)
class DatasetInputs:
    kind: type[InputKind]
    dataset: Any
    """Of (input, label, group)."""
    is_random: Sequence[bool]
    """For each example, whether fetching it draws random numbers."""

    def __len__(self) -> int:
        return len(self.is_random)

    def __getitem__(self, row: int) -> Any:
        return self.dataset[row][0]

    def sources(self, sources: Sources, summary: DataSummary) -> Sources:
        random_rows = np.asarray(self.is_random)
        plain, augmented = (
            _FromDataset(
                source, summary.inputs, getattr(source, "is_random", False) or random_rows[rows].any()
            )
            for source, rows in [
                (sources.plain, summary.splits != 0),
                (sources.augmented, summary.splits == 0),
            ]
        )
        return sources._replace(plain=plain, augmented=augmented)

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        if np.asarray(self.is_random)[summary.splits != 0].any():
            yield (f"The Dataset changes its inputs at random, also where they are scored. {BY_SPLIT}")
        yield from summary.shared_by_splits("Inputs", summary.inputs, summary.where)


@contextmanager
def seeding_all(seed: int) -> Iterator[None]:
    from asgdro_plugin.data.batches import seeded

    with seeded(seed), seeding_others(seed):
        yield


@contextmanager
def seeding_others(seed: int) -> Iterator[None]:
    """A user's transforms may draw from Python's generator or NumPy's, and not only from torch's."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


@dataclass(frozen=True)
class _FromDataset:
    source: Source
    digests: Sequence[str]
    is_random: bool

    def load(self, rows: Rows) -> Inputs:
        import torch

        if not self.is_random:
            return self.source.load(rows)
        with seeding_others(int(torch.randint(2**31, ()))):
            return self.source.load(rows)

    def contents(self, rows: Rows) -> Iterator[bytes]:
        return (self.digests[row].encode() for row in rows.tolist())


@dataclass(frozen=True)
class _Stacked:
    examples: Any

    def load(self, rows: Rows) -> Inputs:
        import torch

        batch = torch.stack([torch.as_tensor(self.examples[row]) for row in rows.tolist()]).detach().cpu()
        return batch.float() if batch.is_floating_point() else batch


class Pictures(Images):
    """They are preprocessed as image files are, so the run predicts on files too."""

    column = COLUMN

    def read(self, table: Table, schema: Schema) -> list[str]:
        return table.texts(COLUMN).spelt_out()

    def keys(self, inputs: Sequence[str], file_digests: FileDigests | None) -> Keys:
        return keys_of(map(bytes.fromhex, inputs))

    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        held: DatasetInputs = summary.held
        with seeding_all(0):
            levels = self.levels(held, np.flatnonzero(summary.splits == 0), stored)
        unkept = self.model_copy(update={"image_cache_megabytes": 0})  # Each fetch may give another picture.
        return held.sources(unkept.sources(summary.held, levels=levels), summary)

    def first_missing(self, examples: Sequence[str]) -> int | None:
        return None

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        held: DatasetInputs = summary.held
        return held.warnings(summary)


class Tensors(InputKind):
    """They reach the network as they are."""

    name = "tensors"
    column, flag = COLUMN, "path_column"
    preprocessings = (TENSORS,)
    table_defaults, table_min_steps = Vectors.table_defaults, Vectors.table_min_steps

    def read(self, table: Table, schema: Schema) -> list[str]:
        if not table.held:
            self.listed_in(table.path)
        return table.texts(COLUMN).spelt_out()

    def keys(self, inputs: Sequence[str], file_digests: FileDigests | None) -> Keys:
        return keys_of(map(bytes.fromhex, inputs))

    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        held: DatasetInputs = summary.held
        source = _Stacked(held)
        sample = source.load(np.arange(1))
        about = {"dtype": str(sample.dtype).removeprefix("torch.")}
        return held.sources(Sources(source, source, tuple(sample.shape[1:]), TENSORS, about), summary)

    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        if not examples or any(
            tuple(getattr(each, "shape", [-1])) != tuple(task.input_shape) for each in examples
        ):
            raise UserError(f"Pass a batch or a list of tensors, each of shape {tuple(task.input_shape)}.")
        return _Stacked(examples)

    def listed_in(self, path: Path) -> NoReturn:
        raise UserError(
            "This run takes a Dataset's tensors. Use asgdro_plugin.load_run or evaluate, in Python."
        )

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        held: DatasetInputs = summary.held
        return held.warnings(summary)


class ImageTensors(Tensors):
    """Their normalisation is unknown, so no pretrained backbone is taken unless it is named."""

    name = "image tensors"
    table_defaults = {n: c for n, c in Images.table_defaults.items() if n != "image_size"} | fixed(
        backbone="small_cnn"
    )

    @classmethod
    def steered_defaults(cls, steering: Mapping[str, Any]) -> Space:
        space = Images.steered_defaults({"backbone": "small_cnn", **steering})
        return {name: choice for name, choice in space.items() if name != "backbone_preprocessing"}
