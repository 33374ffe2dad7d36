"""CSV and TSV files, and which of their rows cannot be trusted.

Arrow reads a regular file. Python's ``csv`` reads one that is not, since it can name the line at fault.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from asgdro_plugin.data.readers.cells import Column
from asgdro_plugin.data.readers.headers import Header, header_in, lines_of
from asgdro_plugin.data.readers.regular_csv import decimal_columns, regular_body
from asgdro_plugin.data.readers.table import Body, Table, TableLimits
from asgdro_plugin.errors import UserError

CELLS_AT_ONCE = 2**18
Rows = Iterator[tuple[int, Sequence[str]]]
"""Each row's line number, and its cells."""


def of_delimited(
    path: Path, text: str, read_text: Callable[[], str], landmarks: set[str], limits: TableLimits
) -> Table:
    """``read_text`` gives ``text`` again, so that the table need not hold it beside its columns."""
    csv.field_size_limit(2**31 - 1)
    header, unread = header_in(path, text, landmarks), [text]
    if len(text) > limits.max_rows * len(header.titles) and '"' not in text and "\n\n" not in text:
        limits.check_rows(path, text.count("\n") - header.end)

    def read_body() -> Body:
        whole = unread.pop() if unread else read_text()
        decimals = decimal_columns(whole, header)
        if decimals and (body := regular_body(whole, header, decimals)):
            body = body._replace(as_written=cache(lambda: read_as_text(read_text()).columns))
        else:
            body = read_as_text(whole)
        limits.check_rows(path, len(body.lines))
        return body

    def read_as_text(whole: str) -> Body:
        return regular_body(whole, header) or any_body(path, whole, header, limits)

    return Table(path, header.titles, read_body, line_word="Line", is_typed=False)


def any_body(path: Path, text: str, header: Header, limits: TableLimits) -> Body:
    """Also with rows that are short, spaces around quotes, or quotes that mean nothing."""
    import pyarrow

    rows, width = _rows(path, text, header, limits.max_rows + 1), len(header.titles)
    chunks: list[list[Column]] = [[] for _ in range(width)]
    lines: list[int] = []
    while batch := dict(islice(rows, max(1000, CELLS_AT_ONCE // width))):
        lines += batch
        limits.check_rows(path, len(lines))
        for parts, cells in zip(chunks, zip(*batch.values(), strict=False), strict=False):
            parts.append(pyarrow.array(cells, pyarrow.string()))
    return Body(
        [pyarrow.chunked_array(parts, pyarrow.string()) for parts in chunks], np.array(lines, np.int64)
    )


def _rows(path: Path, text: str, header: Header, most: int) -> Rows:
    start, delimiter = header.start, header.delimiter
    padding, is_tsv = re.compile(f'(?m)" +(?={re.escape(delimiter)}|$)'), delimiter == "\t"
    may_be_misread = '"' in text and (is_tsv or padding.search(text))
    if may_be_misread and _has_stray_quotes(islice(_body(path, text, start, delimiter), most)):
        unpadded = padding.sub('"', text)
        if is_tsv and _has_stray_quotes(islice(_body(path, unpadded, start, delimiter), most)):
            return _body(path, text, start, delimiter, quote=None)  # Many TSV files quote nothing.
        text = unpadded
    return _body(path, text, start, delimiter)


def _has_stray_quotes(rows: Rows) -> bool:
    try:
        deque(rows, 0)
    except UserError as error:
        return isinstance(error.__cause__, csv.Error)
    return False


def _body(path: Path, text: str, start: int, delimiter: str, quote: str | None = '"') -> Rows:
    """Empty rows and repeats of the header are passed over."""
    lines = islice(lines_of(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=True)
    line, first_longer, has_exact = start + 1, 0, False
    try:
        previous = header = next(reader)
        width, line = len(header), start + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells)) and (width == 1 or cells[:width] != header):
                # Blank extra cells are harmless on every row. On some, they betray an unquoted delimiter.
                first_longer = first_longer or line * (len(cells) > width)
                has_exact = has_exact or len(cells) == width
                if first_longer and (has_exact or any(map(str.strip, cells[width:]))):
                    raise UserError(
                        f"Line {first_longer if has_exact else line} of {path} has more cells than "
                        f"the header's {width}. Put quotes around any text that holds {delimiter!r}."
                    )
                if start + reader.line_num > line and _swallowed_rows(cells, previous, delimiter):
                    raise csv.Error("it runs on through what look like further rows")
                yield line, cells + [""] * (width - len(cells))
                previous = cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"Line {line} of {path} has a stray or unclosed quote ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from error


def _swallowed_rows(cells: Sequence[str], previous: Sequence[str], delimiter: str) -> bool:
    """Whether a cell holds exactly the delimiters of whole rows, and values seen beside it."""
    for cell in cells:
        if 0 < cell.count(delimiter) == (len(cells) - 1) * cell.count("\n"):
            fields = set(cell.replace("\n", delimiter).split(delimiter)) - {""}
            return delimiter == "\t" or not fields.isdisjoint([*cells, *previous])
    return False
