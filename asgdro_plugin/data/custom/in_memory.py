"""A DataFrame, a list of dicts or a torch ``Dataset`` as a table, read by the same rules as a file."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset

from asgdro_plugin import progress
from asgdro_plugin.config.flags import Columns
from asgdro_plugin.data.custom.specs import spec_of_table
from asgdro_plugin.data.custom.table_data import load_table
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.kinds import kind_in
from asgdro_plugin.data.inputs.torch_dataset import (
    BY_SPLIT,
    COLUMN,
    DatasetInputs,
    ImageTensors,
    Pictures,
    Tensors,
    seeding_all,
)
from asgdro_plugin.data.names import SPLIT_OF
from asgdro_plugin.data.readers import records
from asgdro_plugin.data.readers.cells import NOT_SCALAR, column_of, text_of
from asgdro_plugin.data.readers.image_files import ANY_SUFFIX
from asgdro_plugin.data.readers.table import Body, Table, TableLimits
from asgdro_plugin.data.spec import DATA_FRAME, TORCH_DATASET, DataRequest, DatasetSpec
from asgdro_plugin.errors import UserError, first_line

EXAMPLES_FETCHED_TWICE = 8
WANTED = (
    "Give a name, a path, a DataFrame, a list of dicts, a Dataset of (input, label, group), "
    "or a dict of Datasets by split."
)


def table_in_memory(data: Any, limits: TableLimits) -> Table:
    if is_frame(data):
        return records.of_frame(Path(DATA_FRAME), data, limits)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return records.of_dicts(Path(DATA_FRAME), data, limits)
    return _of_datasets(data if isinstance(data, Mapping) else {None: data}, limits.max_rows)


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def spec_in_memory(table: Table, columns: Columns) -> DatasetSpec:
    def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
        if table.held and not (table.title("split") or request.schema) and any(table.held.is_random):
            raise UserError(
                "The Dataset changes its inputs at random, so its test examples would be augmented too. "
                f"{BY_SPLIT}"
            )
        return load_table(spec, request, table)

    return spec_of_table(str(table.path), kind_in(table, columns), load)


def _of_datasets(by_split: Mapping[Any, Any], max_rows: int) -> Table:
    for name, dataset in by_split.items():
        is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if (
            not is_indexed
            or isinstance(dataset, IterableDataset | DataLoader | str)
            or hasattr(dataset, "iloc")
        ):
            raise UserError(f"A {type(dataset).__name__} cannot be read as a Dataset, by index. {WANTED}")
        if name is not None and str(name).casefold() not in SPLIT_OF:
            raise UserError(f"{name!r} is no split. Name the Datasets train, val and test.")
    if not 0 < (size := sum(map(len, by_split.values()))) <= max_rows:
        raise UserError(
            f"The Dataset has {size:,} examples. Give at least one, and at most max_rows, {max_rows:,}."
        )
    places = [(name, i) for name, dataset in by_split.items() for i in range(len(dataset))]

    def place(row: int) -> str:
        name, index = places[row]
        return f"Example {index} of the {f'{name} ' if name else ''}Dataset"

    whole: ConcatDataset[Any] = ConcatDataset(by_split.values())
    with seeding_all(0):
        forms, rows, is_random = zip(*_read(whole, place), strict=True)
    splits = [[str(name)] * (name is not None) for name, _ in places]
    kind = {"picture": Pictures}.get(forms[0][0]) or (ImageTensors if len(forms[0][1]) == 3 else Tensors)
    held = None if forms[0][0] in ("path", "text") else DatasetInputs(kind, whole, is_random)
    header = [COLUMN if held else forms[0][0], "label", "group", *["split"] * (None not in by_split)]
    columns = zip(*(row + split for row, split in zip(rows, splits, strict=True)), strict=True)
    body = Body.of(list(map(column_of, columns)), first_line=0)
    return Table(
        Path(TORCH_DATASET),
        header,
        lambda: body,
        "a list of examples",
        place=place,
        has_classes=not any(isinstance(label, float) for _, label, _ in rows),  # As torch's losses take them
        held=held,
    )


Form = tuple[str, tuple[int, ...]]


def _read(dataset: Any, place: Callable[[int], str]) -> Iterator[tuple[Form, list[Any], bool]]:
    """Every example once, so that a wrong one shows now, and not in the middle of training."""
    first, state = None, _random_state()
    with progress.task("Reading the Dataset", len(dataset)) as advance:
        for row in range(len(dataset)):
            example = dataset[row]
            if not isinstance(example, tuple | list) or len(example) != 3:
                found = (
                    f"{len(example)} items"
                    if isinstance(example, tuple | list)
                    else f"a {type(example).__name__}"
                )
                raise UserError(f"{place(row)} is {found}. It must be three: (input, label, group).")
            form, cell = _input_of(example[0], place(row))
            if form != (first := first or form):
                raise UserError(
                    f"{place(row)} has the input {_shown(form)}, but the first has {_shown(first)}. "
                    "Resize or pad them, so that all are alike."
                )
            # A generator of the Dataset's own shows only in a second fetch.
            differs = row < EXAMPLES_FETCHED_TWICE and _input_of(dataset[row][0], place(row))[1] != cell
            is_random = state != (state := _random_state()) or differs
            yield (
                form,
                [
                    cell,
                    _value_of(example[1], "label", place(row)),
                    _value_of(example[2], "group", place(row)),
                ],
                is_random,
            )
            advance(1)


def _random_state() -> tuple[Any, ...]:
    numpys: Any = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), random.getstate()[1][-2:], numpys[1][0], numpys[2]


def _input_of(value: Any, where: str) -> tuple[Form, str]:
    """A tensor or a picture stands in its cell as its digest."""
    if isinstance(value, str | os.PathLike):
        is_file = not isinstance(value, str) or (value.lower().endswith(ANY_SUFFIX) and os.path.isfile(value))  # noqa: PTH113
        return ("path" if is_file else "text", ()), str(value)
    if isinstance(value, Image.Image):
        return ("picture", ()), _digest(f"{value.mode}{value.size}".encode() + value.tobytes())
    try:
        tensor = torch.as_tensor(value).detach().cpu()
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"{where} has a {type(value).__name__} as its input ({first_line(error)}). Give a tensor, an "
            "array, a PIL picture, an image's path or a text."
        ) from None
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    if not (tensor.ndim and tensor.isfinite().all()):
        raise UserError(f"{where} has an input that is one bare number, or is not finite. Correct it.")
    return (str(tensor.dtype), tuple(tensor.shape)), _digest(tensor.numpy().tobytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _shown(form: Form) -> str:
    return f"{form[0]} of shape {form[1]}" if form[1] else f"of the kind {form[0]}"


def _value_of(value: Any, role: str, where: str) -> Any:
    single = value.item() if hasattr(value, "item") and np.prod(value.shape) == 1 else value
    is_fraction = isinstance(single, float) and single % 1 > 0
    if text_of(single) == NOT_SCALAR or (is_fraction and role == "group"):
        found = f"shape {tuple(value.shape)}" if getattr(single, "ndim", 0) else f"{single!r:.40}"
        raise UserError(f"{where} has {found} as its {role}. Give one number or name.")
    return single
