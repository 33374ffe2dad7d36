"""Where a CSV or TSV file's header is, and which of its rows cannot be trusted."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from asgdro_plugin.data.own.packed import format_of
from asgdro_plugin.errors import UserError, warn_once

DELIMITERS = ",\t;|"
LINES_SEARCHED_FOR_HEADER = 50
Rows = Iterator[tuple[int, Sequence[str]]]
"""Each row's line number, and its cells."""


def delimited_rows(path: Path, text: str, landmarks: set[str], most: int | None) -> Rows:
    """The header first, which is the first row that has the most of the ``landmarks`` as cells."""
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(path, list(islice(lines_of(text), LINES_SEARCHED_FOR_HEADER)), landmarks)
    yield 0, next(csv.reader(islice(lines_of(text), start, None), delimiter=delimiter, skipinitialspace=True))
    padding, is_tsv = re.compile(f'(?m)" +(?={re.escape(delimiter)}|$)'), delimiter == "\t"
    may_be_misread = '"' in text and (is_tsv or padding.search(text))
    if may_be_misread and _has_stray_quotes(islice(_body(path, text, start, delimiter), most)):
        unpadded = padding.sub('"', text)
        if is_tsv and _has_stray_quotes(islice(_body(path, unpadded, start, delimiter), most)):
            yield from _body(path, text, start, delimiter, quote=None)  # Many TSV files quote nothing.
            return
        text = unpadded
    yield from _body(path, text, start, delimiter)


def lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _find_header(path: Path, lines: Sequence[str], landmarks: set[str]) -> tuple[int, str]:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', lines[0], re.IGNORECASE) if lines else None
    delimiters = declared[1] if declared else "\t" * (format_of(path) in (".tsv", ".tab")) + DELIMITERS
    candidates = [
        (len(landmarks & {cell.strip().casefold() for cell in cells}), -number, len(cells), delimiter)
        for number in range(bool(declared), len(lines))
        for delimiter in delimiters
        for cells in csv.reader([lines[number].replace("\0", "")], delimiter=delimiter, skipinitialspace=True)
        if any(map(str.strip, cells))
    ]
    if not candidates:
        raise UserError(f"{path} is empty. It needs a header and a row for each example.")
    _, number, _, delimiter = max(candidates, key=lambda candidate: candidate[:3])
    if any(line.strip(f"{DELIMITERS} \n") for line in lines[bool(declared) : -number]):
        warn_once(f"The header of {path} is taken to be line {1 - number}, and what is above it is left out.")
    return -number, delimiter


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
