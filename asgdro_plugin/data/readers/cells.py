"""Between Python's values and Arrow's columns. Arrow is imported on use, since only tables need it."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from asgdro_plugin.data.grouped import Coded

Column = Any
"""An Arrow array, whole or in chunks."""
NOT_SCALAR = "\0a list or object"


def plain(value: Any) -> Any:
    """Python's own form of one value from NumPy, torch or pandas, and None for any kind of gap."""
    if getattr(value, "shape", None) == ():
        value = value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value
        value = value.item()
    if isinstance(value, Decimal):
        value = float(value)
    is_nan = isinstance(value, float) and math.isnan(value)
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    value = plain(value)
    if isinstance(value, float):  # pandas stores whole numbers so wherever one is missing.
        return str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict | tuple) or hasattr(value, "shape"):
        return NOT_SCALAR
    return "" if value is None else str(value)


def column_of(values: Iterable[Any]) -> Column:
    """Numbers where all are, and otherwise texts."""
    import pyarrow

    cells = [value if type(value) in (str, int) else plain(value) for value in values]
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {int, float} and all(abs(cell) < 2**53 for cell in cells if type(cell) is int):
        return pyarrow.array(cells, pyarrow.int64() if kinds == {int} else pyarrow.float64())
    return pyarrow.array([text_of(cell).encode(errors="replace") for cell in cells], pyarrow.large_string())


def texts_in(column: Column) -> Coded:
    """Each cell as text, without the spaces around it. Each distinct value is converted once."""
    import pyarrow
    import pyarrow.compute as arrow

    if is_categorical(column):
        column = column.cast(column.type.value_type)
    try:
        values = arrow.unique(column)
    except pyarrow.ArrowNotImplementedError:  # As for lists
        return texts_in(column_of(column.to_pylist()))
    codes = arrow.index_in(column, values).to_numpy(zero_copy_only=False)
    if values.type == pyarrow.float32():  # By its shortest digits, so that 0.1 stays 0.1.
        values = values.cast(pyarrow.string()).cast(pyarrow.float64())
    return Coded(codes, list(map(text_of, values.to_pylist()))).renamed(str.strip)


def is_categorical(column: Column) -> bool:
    import pyarrow.types

    return bool(pyarrow.types.is_dictionary(column.type))


def is_numeric(column: Column) -> bool:
    from pyarrow import types

    return any(test(column.type) for test in (types.is_integer, types.is_floating, types.is_decimal))


def is_text(column: Column) -> bool:
    from pyarrow import types

    return bool(types.is_string(column.type) or types.is_large_string(column.type))


def is_time(column: Column) -> bool:
    from pyarrow import types

    return bool(types.is_timestamp(column.type) or types.is_date(column.type))


def as_text(column: Column) -> Column:
    if is_text(column):
        return column
    import pyarrow

    codes, names = texts_in(column)
    return pyarrow.array(names, pyarrow.large_string()).take(codes)


def joined(parts: list[Column]) -> Column:
    """One after another. Parts of unlike types become numbers if all are, and otherwise texts."""
    import pyarrow

    filled = [part for part in parts if part.null_count < len(part)] or parts
    if len({part.type for part in filled}) == 1:
        kind = filled[0].type
    elif all(map(is_numeric, filled)):
        kind = pyarrow.float64()
    else:
        kind, parts = pyarrow.large_string(), list(map(as_text, parts))
    alike = [
        part.cast(kind, safe=False) if part.null_count < len(part) else pyarrow.nulls(len(part), kind)
        for part in parts
    ]
    return pyarrow.chunked_array([chunk for part in alike for chunk in getattr(part, "chunks", [part])], kind)
