"""A DataFrame or a torch ``Dataset`` as a table, so that it is read by the same rules as a file."""

import hashlib
import os
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset

from asgdro_plugin import progress
from asgdro_plugin.data.inputs.decoding import ANY_SUFFIX
from asgdro_plugin.data.inputs.held import COLUMN, Held, ImageTensors, Pictures, Tensors, seeding_others
from asgdro_plugin.data.loading import seeded
from asgdro_plugin.data.names import SPLIT_OF
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.delimited import Rows
from asgdro_plugin.data.own.loading import load_table
from asgdro_plugin.data.own.specs import spec_of_table
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, text_of
from asgdro_plugin.data.spec import DATA_FRAME, TORCH_DATASET, DatasetSpec
from asgdro_plugin.errors import UserError, first_line

ROWS_AT_ONCE = 8192
WANTED = (
    "Give a name, a path, a DataFrame, a Dataset of (input, label, group), or a dict of Datasets by split."
)


def tables_of(data: Any, max_rows: int) -> Callable[[], Table]:
    """Each call gives the table afresh, since reading one uses it up."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        titles = [str(title) for title, kind in data.dtypes.items() if kind.name == "category"]
        frame = Table(
            Path(DATA_FRAME), [*map(str, data.columns)], iter(()), len(data), is_typed=True, categories=titles
        )
        return lambda: replace(frame, rows=_rows_of_frame(data))
    table, rows = _of_datasets(data if isinstance(data, Mapping) else {None: data}, max_rows)
    return lambda: replace(table, rows=enumerate(rows))


def spec_in_memory(tables: Callable[[], Table], columns: Columns) -> DatasetSpec:
    return spec_of_table(tables(), columns, lambda spec, request: load_table(spec, request, tables()))


def _rows_of_frame(frame: Any) -> Rows:
    frame = frame.copy(deep=False)
    for position, kind in enumerate(frame.dtypes):
        if kind.kind in "Mm":  # Dates are written as to_csv writes them, so that a saved copy agrees.
            frame.isetitem(position, (times := frame.iloc[:, position]).astype(str).where(times.notna()))
    for start in range(0, len(frame), ROWS_AT_ONCE):
        part = frame.iloc[start : start + ROWS_AT_ONCE]
        cells = np.where(part.notna().to_numpy(), part.astype(object).to_numpy(), np.array(None))
        yield from enumerate(([*map(text_of, row)] for row in cells.tolist()), start + 1)


def _of_datasets(by_split: Mapping[Any, Any], max_rows: int) -> tuple[Table, list[list[str]]]:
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
    with seeded(0), seeding_others(0):
        forms, rows, is_random = zip(*_read(whole, place), strict=True)
    splits = [[str(name)] * (name is not None) for name, _ in places]
    kind = {"picture": Pictures}.get(forms[0][0]) or (ImageTensors if len(forms[0][1]) == 3 else Tensors)
    held = None if forms[0][0] in ("path", "text") else Held(kind, whole, is_random)
    header = [COLUMN if held else forms[0][0], "label", "group", *["split"] * (None not in by_split)]
    table = Table(Path(TORCH_DATASET), header, iter(()), size, "a list of examples", place=place, held=held)
    return table, [row + split for row, split in zip(rows, splits, strict=True)]


Form = tuple[str, tuple[int, ...]]


def _read(dataset: Any, place: Callable[[int], str]) -> Iterator[tuple[Form, list[str], bool]]:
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
            is_random = state != (state := _random_state())
            yield (
                form,
                [cell, _name_of(example[1], "label", place(row)), _name_of(example[2], "group", place(row))],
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


def _name_of(value: Any, role: str, where: str) -> str:
    plain = value.item() if hasattr(value, "item") and np.prod(value.shape) == 1 else value
    if (text := text_of(plain)) == NOT_SCALAR or (isinstance(plain, float) and plain % 1 > 0):
        found = f"shape {tuple(value.shape)}" if getattr(plain, "ndim", 0) else f"{plain!r:.40}"
        raise UserError(f"{where} has {found} as its {role}. Give one whole number or name.")
    return text
