"""Where the header of a CSV or TSV file is, and what separates its cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asgdro_plugin.data.readers.packed import format_of
from asgdro_plugin.data.readers.table import LINES_SEARCHED_FOR_HEADER, folded
from asgdro_plugin.errors import UserError, warn_once

DELIMITERS = ",\t;|"


class Header(NamedTuple):
    titles: list[str]
    delimiter: str
    start: int
    """The number of lines above it."""
    end: int
    """The number of lines above the first row."""


def header_in(path: Path, text: str, landmarks: set[str]) -> Header:
    """The first row that has the most of the ``landmarks`` as cells."""
    start, delimiter = _find_header(path, list(islice(lines_of(text), LINES_SEARCHED_FOR_HEADER)), landmarks)
    reader = csv.reader(islice(lines_of(text), start, None), delimiter=delimiter, skipinitialspace=True)
    return Header(next(reader), delimiter, start, start + reader.line_num)


def lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _find_header(path: Path, lines: Sequence[str], landmarks: set[str]) -> tuple[int, str]:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', lines[0], re.IGNORECASE) if lines else None
    delimiters = declared[1] if declared else "\t" * (format_of(path) in (".tsv", ".tab")) + DELIMITERS
    candidates = [
        (len(landmarks & set(map(folded, cells))), -number, len(cells), delimiter)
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
