"""Reading CSV, TSV, JSONL and Parquet files as people really save them. Every cell stays text."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

from asgdro_plugin.errors import UserError, first_line

DELIMITERS = ",\t;|"
DELIMITED, JSON_LINES, PARQUET = (".csv", ".tsv", ".tab", ".txt"), (".jsonl", ".ndjson"), (".parquet", ".pq")
SUFFIXES = (*DELIMITED, *JSON_LINES, *PARQUET)
LINES_SEARCHED_FOR_HEADER = 50
Result = TypeVar("Result")
Rows = Iterator[tuple[int, Sequence[str]]]
"""Each row's line number, and its cells in the header's order."""


def folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Rows

    def where(self, line: int) -> str:
        return place(self.path, line)

    def column(self, name: str) -> int | None:
        """A column's position, whatever the letter case. An exact spelling settles a tie."""
        matches = [i for i, title in enumerate(self.header) if folded(title) == folded(name)]
        exact = [i for i in matches if self.header[i].strip() == name]
        if len(matches) > 1 and len(exact) != 1:
            raise UserError(f"{self.path} has {len(matches)} columns named {name!r}. Rename all but one.")
        return next(iter(exact or matches), None)


def place(path: Path, line: int) -> str:
    return f"{'Row' if path.suffix.lower() in PARQUET else 'Line'} {line} of {path}"


class _Misread(UserError):
    """The file may still make sense under other quoting rules."""


def read_table(path: Path, landmarks: Sequence[str], consume: Callable[[Table], Result]) -> Result:
    """Pass the table to ``consume``, again from the start if its encoding or quoting proves to be another.

    The header is the first row that has the most of the ``landmarks`` as cells.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"Cannot read {path}. Save it as .csv, .tsv, .jsonl or .parquet.")
    if suffix in PARQUET:
        return consume(_parquet(path))
    with path.open("rb") as raw:
        detected = json.detect_encoding(raw.read(4))  # By byte-order mark, or by UTF-16's zero bytes.
    for encoding in (detected, "cp1252") if detected == "utf-8" else (detected,):
        try:
            with path.open(encoding=encoding) as file:
                if suffix in JSON_LINES:
                    return consume(_json_lines(path, file))
                return _delimited(path, file, set(map(folded, landmarks)), consume)
        except UnicodeError:
            continue
    raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _delimited(path: Path, file: TextIO, landmarks: set[str], consume: Callable[[Table], Result]) -> Result:
    csv.field_size_limit(2**31 - 1)
    start, delimiter = _find_header(path, list(islice(file, LINES_SEARCHED_FOR_HEADER)), landmarks)
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    readings: list[tuple[Callable[[str], str] | None, Any]] = [
        (None, csv.QUOTE_MINIMAL),
        (lambda line: padding.sub('"', line), csv.QUOTE_MINIMAL),  # Spaces after a closing quote.
        *([(None, csv.QUOTE_NONE)] if delimiter == "\t" else []),  # Many TSV files quote nothing.
    ]
    errors = []
    for tidy, quoting in readings:
        file.seek(0)
        lines: Iterable[str] = islice(file, start, None)
        options = {"delimiter": delimiter, "quoting": quoting, "strict": True, "skipinitialspace": True}
        rows = _checked_rows(path, csv.reader(map(tidy, lines) if tidy else lines, **options), start)
        try:
            return consume(Table(path, next(rows)[1], rows))
        except _Misread as error:
            errors.append(error)
    raise errors[1]


def _find_header(path: Path, lines: Sequence[str], landmarks: set[str]) -> tuple[int, str]:
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t ]*\n?', lines[0], re.IGNORECASE) if lines else None
    candidates = []
    for number, line in enumerate(lines):
        for delimiter in declared[1] if declared else DELIMITERS:
            cells = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            if not (declared and number == 0) and any(map(str.strip, cells)):
                found = len(landmarks & set(map(folded, cells)))
                candidates.append((found, -number, len(cells), delimiter))
    if not candidates:
        raise UserError(f"{path} is empty. It needs a header and a row for each example.")
    _, number, _, delimiter = max(candidates, key=lambda candidate: candidate[:3])
    return -number, delimiter


def _checked_rows(path: Path, reader: Any, start: int) -> Rows:
    """The header first. Empty rows and repeats of the header are passed over."""
    header: list[str] = []
    line = start + 1
    try:
        for cells in reader:
            if not header:
                header = cells
                while not header[-1].strip():
                    header.pop()
                yield line, header
            elif len(cells) > len(header) and any(map(str.strip, cells[len(header) :])):
                raise UserError(
                    f"{place(path, line)} has more cells than the header's {len(header)}. "
                    f"Put quotes around any text that holds {reader.dialect.delimiter!r}."
                )
            elif cells[: len(header)] != header and any(map(str.strip, cells)):
                yield line, cells if len(cells) >= len(header) else cells + [""] * (len(header) - len(cells))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _Misread(
            f"{place(path, line)} has a stray or unclosed quote ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _json_lines(path: Path, file: TextIO) -> Table:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)  # Numbers stay as written.

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(file, 1):
            if text := line.lstrip("\ufeff").strip():
                try:
                    value = decoder.decode(text)
                except ValueError as error:
                    value = error
                if not isinstance(value, dict):
                    raise UserError(
                        f"{place(path, number)} is not a JSON object. Write one whole object a line."
                    )
                yield number, {folded(key): cell for key, cell in value.items()}

    header = list(dict.fromkeys(key for _, row in islice(objects(), 1000) for key in row))
    file.seek(0)
    return Table(
        path, header, ((number, [_text(row.get(key)) for key in header]) for number, row in objects())
    )


def _parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    def damaged(error: Exception) -> UserError:
        return UserError(f"{path} is not a whole Parquet file ({first_line(error)}). Write it again.")

    def rows() -> Iterator[list[str]]:
        try:
            for batch in file.iter_batches(8192):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield list(map(_text, cells))
        except (pyarrow.ArrowException, OSError) as error:
            raise damaged(error) from None

    try:
        file = pyarrow.parquet.ParquetFile(path)
    except (pyarrow.ArrowException, OSError) as error:
        raise damaged(error) from None
    return Table(path, file.schema_arrow.names, enumerate(rows(), 1))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):  # pandas stores whole numbers so wherever one is missing.
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    return "" if value is None else str(value)


def surely_has_more_rows(path: Path, limit: int) -> bool:
    """A quick count. Where quoted line breaks could mislead it, it says no, and reading decides."""
    if path.suffix.lower() in PARQUET:
        import pyarrow.parquet

        return bool(pyarrow.parquet.read_metadata(path).num_rows > limit)
    lines = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22).replace(b"\r", b""):
            if (b'"' in chunk and path.suffix.lower() in DELIMITED) or b"\n\n" in chunk:
                return False
            if (lines := lines + chunk.count(b"\n")) > limit + LINES_SEARCHED_FOR_HEADER:
                return True
    return False
