"""Inputs that stay in a torch ``Dataset`` until they are drawn: tensors, or PIL pictures."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from asgdro_plugin.data.census import Census
from asgdro_plugin.data.grouped import Inputs, Rows, Source, Sources, Task
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Space, fixed

TENSORS, COLUMN = "tensors", "input"


@dataclass(frozen=True)
class Held:
    kind: type[InputKind]
    dataset: Any
    """Of (input, label, group)."""
    is_random: Sequence[bool]
    """For each example, whether fetching it draws random numbers."""

    def __len__(self) -> int:
        return len(self.is_random)

    def __getitem__(self, row: int) -> Any:
        return self.dataset[row][0]

    def sources(self, sources: Sources, census: Census) -> Sources:
        random_rows = np.asarray(self.is_random)
        plain, augmented = (
            _FromDataset(
                source, census.inputs, getattr(source, "is_random", False) or random_rows[rows].any()
            )
            for source, rows in [(sources.plain, census.splits != 0), (sources.augmented, census.splits == 0)]
        )
        return sources._replace(plain=plain, augmented=augmented)

    def warnings(self, census: Census) -> Iterator[str]:
        if np.asarray(self.is_random)[census.splits != 0].any():
            yield (
                "The Dataset changes its inputs at random, so validation and test are augmented too. To "
                "avoid "
                'that, pass {"train": ..., "val": ..., "test": ...}, with random changes in the first alone.'
            )
        yield from census.shared_by_splits(
            "Inputs", census.inputs, lambda digest: f"the one of hash {digest[:8]}"
        )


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

    def table_sources(self, census: Census) -> Sources:
        held: Held = census.held
        unkept = self.model_copy(update={"image_cache_megabytes": 0})  # Each fetch may give another picture.
        return held.sources(unkept.sources(census.held), census)

    def from_cells(self, cells: list[str], table: Path) -> list[str]:
        return cells

    def first_missing(self, examples: Sequence[str]) -> int | None:
        return None

    def warnings(self, census: Census) -> Iterator[str]:
        held: Held = census.held
        return held.warnings(census)


class Tensors(InputKind):
    """They reach the network as they are."""

    column, flag = COLUMN, "path_column"
    preprocessings = (TENSORS,)
    network = "asgdro_plugin.models.vectors:tensor_classifier"
    table_defaults, table_min_steps = Vectors.table_defaults, Vectors.table_min_steps

    def table_sources(self, census: Census) -> Sources:
        held: Held = census.held
        source = _Stacked(held)
        sample = source.load(np.arange(1))
        about = {"dtype": str(sample.dtype).removeprefix("torch.")}
        return held.sources(Sources(source, source, tuple(sample.shape[1:]), TENSORS, about), census)

    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        if not examples or any(
            tuple(getattr(each, "shape", [-1])) != tuple(task.input_shape) for each in examples
        ):
            raise UserError(f"Pass a batch or a list of tensors, each of shape {tuple(task.input_shape)}.")
        return _Stacked(examples)

    def read_new(self, *_: Any) -> NoReturn:
        raise UserError(
            "This run takes a Dataset's tensors. Use asgdro_plugin.load_run or evaluate, in Python."
        )

    def listed_in(self, path: Path) -> NoReturn:
        self.read_new()

    def warnings(self, census: Census) -> Iterator[str]:
        held: Held = census.held
        return held.warnings(census)


class ImageTensors(Tensors):
    """Their normalisation is unknown, so no pretrained backbone is taken unless it is named."""

    table_defaults = {n: c for n, c in Images.table_defaults.items() if n != "image_size"} | fixed(
        backbone="small_cnn"
    )

    @classmethod
    def revised_defaults(cls, given: Mapping[str, Any]) -> Space:
        space = Images.revised_defaults({"backbone": "small_cnn", **given})
        return {name: choice for name, choice in space.items() if name != "backbone_preprocessing"}
