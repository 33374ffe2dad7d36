"""Reading CSV, TSV, JSONL and Parquet files as people really save them. Every cell stays text."""

import csv
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

from asgdro_plugin.errors import UserError, first_line

log = logging.getLogger(__name__)
NOT_SCALAR = "\0a list or object"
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
        if encoding == "cp1252":
            _check_is_not_damaged_utf8(path)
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
        for delimiter in (
            declared[1] if declared else "\t" * (path.suffix.lower() in (".tsv", ".tab")) + DELIMITERS
        ):
            cells = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            if not (declared and number == 0) and any(map(str.strip, cells)):
                found = len(landmarks & set(map(folded, cells)))
                candidates.append((found, -number, len(cells), delimiter))
    if not candidates:
        raise UserError(f"{path} is empty. It needs a header and a row for each example.")
    _, number, _, delimiter = max(candidates, key=lambda candidate: candidate[:3])
    if any(line.strip(f"{DELIMITERS} \n") for line in lines[bool(declared) : -number]):
        _warn_once(
            f"The header of {path} is taken to be line {1 - number}, and what is above it is left out."
        )
    return -number, delimiter


def _checked_rows(path: Path, reader: Any, start: int) -> Rows:
    """The header first. Empty rows and repeats of the header are passed over."""
    delimiter = reader.dialect.delimiter
    line = start + 1
    try:
        header: list[str] = next(reader)
        width, previous = len(header), header
        yield line, header
        first_longer, has_exact = 0, False
        line = start + reader.line_num + 1
        for cells in reader:
            if any(map(str.strip, cells)) and (width == 1 or cells[:width] != header):
                # Blank extra cells are harmless on every row. On some, they betray an unquoted delimiter.
                first_longer, has_exact = (
                    first_longer or line * (len(cells) > width),
                    has_exact or len(cells) == width,
                )
                if first_longer and (has_exact or any(map(str.strip, cells[width:]))):
                    raise UserError(
                        f"{place(path, first_longer if has_exact else line)} has more cells than "
                        f"the header's {width}. Put quotes around any text that holds {delimiter!r}."
                    )
                if start + reader.line_num > line and _swallowed_rows(cells, previous, delimiter):
                    raise csv.Error("it runs on through what look like further rows")
                yield line, cells if len(cells) >= width else cells + [""] * (width - len(cells))
                previous = cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _Misread(
            f"{place(path, line)} has a stray or unclosed quote ({error}). "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _swallowed_rows(cells: Sequence[str], previous: Sequence[str], delimiter: str) -> bool:
    """Whether a cell holds exactly the delimiters of whole rows, and values seen beside it."""
    for cell in cells:
        if 0 < cell.count(delimiter) == (len(cells) - 1) * cell.count("\n"):
            fields = set(cell.replace("\n", delimiter).split(delimiter)) - {""}
            return delimiter == "\t" or not fields.isdisjoint([*cells, *previous])
    return False


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _check_is_not_damaged_utf8(path: Path) -> None:
    """Read as Windows-1252, one stray byte would garble every other accent."""
    sound, unsound = 0, []
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.isascii():
                if "\ufffd" in line.decode(errors="replace"):
                    unsound.append(number)
                else:
                    sound += 1
    if 10 * sound > len(unsound):  # A line of Windows-1252 may be valid UTF-8 by chance.
        raise UserError(f"{place(path, unsound[0])} is not UTF-8, though other lines are. Retype that line.")
    _warn_once(f"{path} is not UTF-8, so it is read as Windows-1252. If it is neither, save it as UTF-8.")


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
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return NOT_SCALAR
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
