"""The fast path for a CSV or TSV file, through Arrow. It declines any file that it might misread."""

import csv
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.readers.cells import Column, is_text
from asgdro_plugin.data.readers.headers import Header, lines_of
from asgdro_plugin.data.readers.table import Body

BLOCK_BYTES, BYTES_A_COLUMN, ROWS_PROBED = 2**21, 2**12, 20
_DECIMAL = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))", re.A)
_PLAIN_NUMBER = re.compile(r"[-+.\de]*", re.A)


def decimal_columns(text: str, header: Header) -> list[int]:
    """Those that begin with plain numbers, of which one has a point that cannot mark thousands."""
    rows = csv.reader(
        islice(lines_of(text), header.end, header.end + ROWS_PROBED), delimiter=header.delimiter
    )
    return [
        position
        for position, cells in enumerate(islice(zip(*rows, strict=False), len(header.titles)))
        if any(map(_DECIMAL.fullmatch, cells)) and all(map(_PLAIN_NUMBER.fullmatch, cells))
    ]


def regular_body(text: str, header: Header, decimals: Sequence[int] = ()) -> Body | None:
    """None unless rows have the header's width, quotes enclose whole cells, and ``decimals`` are numbers."""
    import pyarrow.compute as arrow

    offset = 0
    for _ in range(header.end):
        offset = text.find("\n", offset) + 1 or len(text)
    has_quotes, width = text.find('"', offset) >= 0, len(header.titles)
    table = _parsed(text, offset, header, decimals, has_quotes=has_quotes)
    if table is None:
        return None
    heights = np.ones(len(table), np.int64)
    if has_quotes and text.count("\n", offset, -1) >= len(table):
        for column in filter(is_text, table.columns):
            breaks = arrow.count_substring(column, "\n").to_numpy()
            delimiters = arrow.count_substring(column, header.delimiter).to_numpy()
            if ((delimiters > 0) & (delimiters == (width - 1) * breaks)).any():
                return None  # An unclosed quote may have swallowed rows.
            heights += breaks
    lines = header.end + 1 + heights.cumsum() - heights
    is_kept = ~_rows_equal_to([""] * width, table.columns)
    if width > 1:
        is_kept &= ~_rows_equal_to(header.titles, table.columns)
    if is_kept[: is_kept.sum()].all():  # Cutting off the end copies nothing.
        return Body(table[: is_kept.sum()].columns, lines[is_kept])
    return Body(table.filter(is_kept).columns, lines[is_kept])


def _parsed(text: str, start: int, header: Header, decimals: Sequence[int], *, has_quotes: bool) -> Any:
    """Arrow's table of all from ``start``, or None if it cannot be trusted with that."""
    import pyarrow.csv

    if not header.delimiter.isascii() or start == len(text):
        return None
    names = [str(position) for position in range(len(header.titles))]
    types = dict.fromkeys(names, pyarrow.string()) | {names[i]: pyarrow.float64() for i in decimals}
    # Blocks grow with the width, or a wide table would have a great many small chunks.
    block_size = max(BLOCK_BYTES, BYTES_A_COLUMN * len(names))
    options = (
        pyarrow.csv.ReadOptions(block_size=block_size, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""]),
    )
    piece_size, tables = len(text) if has_quotes else 2 * pyarrow.cpu_count() * block_size, []
    while start < len(text):  # In pieces, which use the same memory one after another.
        end = text.find("\n", start + piece_size) + 1 or len(text)
        # In Arrow's own memory, since a thread that frees Python's as the interpreter exits would abort it.
        piece = pyarrow.array([text[start:end]], pyarrow.large_string()).buffers()[2]
        if has_quotes and not _quotes_are_regular(piece, header.delimiter):
            return None
        try:
            tables.append(pyarrow.csv.read_csv(pyarrow.BufferReader(piece), *options))
        except pyarrow.ArrowInvalid:
            return None
        start = end
    return pyarrow.concat_tables(tables)


def _quotes_are_regular(content: Any, delimiter: str) -> bool:
    """Whether each pair of quotes opens at the start of a cell, and closes at its end or before another."""
    codes = np.frombuffer(content, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    before, after = quotes[0::2] - 1, quotes[1::2] + 1
    neighbours = codes[np.concatenate([before[before >= 0], after[after < len(codes)]])]
    return len(quotes) % 2 == 0 and bool(np.isin(neighbours, list(f'"\n{delimiter}'.encode())).all())


def _rows_equal_to(cells: Sequence[str], columns: Sequence[Column]) -> NDArray[np.bool_]:
    import pyarrow.compute as arrow

    are_equal = np.ones(len(columns[0]), bool)
    for cell, column in zip(cells, columns, strict=True):
        if not are_equal.any():
            break
        if is_text(column):
            are_equal &= arrow.equal(arrow.utf8_trim_whitespace(column), cell.strip()).to_numpy()
        else:
            are_equal &= column.is_null().to_numpy() & (not cell.strip())
    return are_equal
