"""Tables of Python's values: JSON, a list of dicts, a DataFrame."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.data.readers.cells import Column, column_of
from asgdro_plugin.data.readers.table import Body, Table, TableLimits, folded
from asgdro_plugin.errors import UserError

Numbered = Iterable[tuple[int, Any]]


def of_json(path: Path, text: str, limits: TableLimits, *, may_be_list: bool) -> Table:
    """An object a line, or one list of objects."""
    decoder = json.JSONDecoder(strict=False)
    if may_be_list and text.lstrip().startswith("["):
        try:
            return of_dicts(path, decoder.decode(text), limits)
        except json.JSONDecodeError as error:
            raise UserError(f"{path} is not valid JSON ({error}). Correct it.") from None
    lines = text.split("\n")
    limits.check_rows(path, len(lines) - lines.count(""))

    def objects() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(lines, 1):
            if written := line.lstrip("\ufeff").strip():
                try:
                    yield number, decoder.decode(written)
                except ValueError:
                    yield number, None

    return _of_objects(path, objects(), "Line")


def of_dicts(path: Path, rows: Sequence[Any], limits: TableLimits) -> Table:
    limits.check_rows(path, len(rows))
    return _of_objects(path, enumerate(rows, 1), "Row")


def _of_objects(path: Path, objects: Numbered, line_word: str) -> Table:
    """A key that only some rows have is empty in the others."""
    columns: dict[str, list[Any]] = {}
    column_of_key: dict[Any, list[Any]] = {}
    header, lines = [], list[int]()
    for line, row in objects:
        if not isinstance(row, Mapping):
            raise UserError(f"{line_word} {line} of {path} is not a JSON object. Write one for each row.")
        for key, value in row.items():
            if key not in column_of_key:
                if folded(str(key)) not in columns:
                    header.append(str(key))
                column_of_key[key] = columns.setdefault(folded(str(key)), [])
            cells = column_of_key[key]
            if len(cells) > len(lines):
                raise UserError(f"{line_word} {line} of {path} has two keys like {key!r}. Rename one.")
            if len(cells) < len(lines):
                cells.extend([None] * (len(lines) - len(cells)))
            cells.append(value)
        lines.append(line)

    def read_body() -> Body:
        whole = (cells + [None] * (len(lines) - len(cells)) for cells in columns.values())
        return Body(list(map(column_of, whole)), np.array(lines, np.int64))

    return Table(path, header, read_body, line_word=line_word)


def of_frame(path: Path, frame: Any, limits: TableLimits) -> Table:
    limits.check_rows(path, len(frame))
    return Table(
        path,
        list(map(str, frame.columns)),
        lambda: Body.of([_of_series(cells) for _, cells in frame.items()]),
    )


def _of_series(series: Any) -> Column:
    import pyarrow

    if series.dtype.name == "category":
        codes, values = series.cat.codes.to_numpy(), column_of(series.cat.categories)
        return pyarrow.DictionaryArray.from_arrays(pyarrow.array(codes, mask=codes < 0), values)
    if series.dtype.kind == "M" and series.dt.tz is None and series.equals(series.dt.normalize()):
        return pyarrow.array(series).cast(pyarrow.date32())  # As to_csv writes days, so a saved copy agrees.
    if series.dtype.kind == "m":
        return column_of(series.astype(str).where(series.notna()))
    try:
        if series.dtype.kind in "biufM" or series.dtype.name.startswith("str"):
            return pyarrow.array(series, from_pandas=True)
    except (pyarrow.ArrowException, TypeError):  # As for a sparse column
        pass
    return column_of(series)
