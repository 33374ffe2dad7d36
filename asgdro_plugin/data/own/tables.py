"""Reading CSV, TSV, JSONL, Parquet and .npz files as people really save them. Every cell stays text."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from asgdro_plugin.data.own import arrays
from asgdro_plugin.data.own.delimited import LINES_SEARCHED_FOR_HEADER, Rows, delimited_rows, lines_of
from asgdro_plugin.errors import UserError, closest, first_line
from asgdro_plugin.text_files import read_text

NOT_SCALAR = "\0a list or object"
DELIMITED, JSON_LINES, PARQUET = (".csv", ".tsv", ".tab", ".txt"), (".jsonl", ".ndjson"), (".parquet", ".pq")
SUFFIXES = (*DELIMITED, *JSON_LINES, *PARQUET, ".npz")


def folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Rows
    least_rows: int
    """Known without parsing them, so that too many are refused at once."""

    def where(self, line: int) -> str:
        return place(self.path, line)

    def required(self, name: str, remedy: str) -> int:
        position = self.column(name)
        if position is None:
            guess = closest(name, map(str.strip, self.header))
            hint = f" Did you mean {guess!r}?" if guess else ""
            raise UserError(f"{self.path} has no column {name!r}, only: {self.listed}.{hint} {remedy}")
        return position

    @property
    def listed(self) -> str:
        return ", ".join(title.strip()[:40] for title in self.header[:30] if title.strip()) or "none"

    def column(self, name: str) -> int | None:
        """A column's position, whatever the letter case. An exact spelling settles a tie."""
        matches = [i for i, title in enumerate(self.header) if folded(title) == folded(name)]
        exact = [i for i in matches if self.header[i].strip() == name]
        if len(matches) > 1 and len(exact) != 1:
            raise UserError(f"{self.path} has {len(matches)} columns named {name!r}. Rename all but one.")
        return next(iter(exact or matches), None)


def place(path: Path, line: int) -> str:
    return f"{'Row' if path.suffix.lower() in (*PARQUET, '.npz') else 'Line'} {line} of {path}"


def read_table(path: Path, landmarks: Sequence[str], most: int | None = None) -> Table:
    """Rows are parsed as they are asked for, ``most`` at most. ``landmarks`` are likely titles."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"Cannot read {path}. Save it as .csv, .tsv, .jsonl, .parquet or .npz.")
    if arrays.is_archive(path):
        return Table(path, arrays.titles_in(path), _archive(path, {*map(folded, landmarks)}), 0)
    if suffix in PARQUET:
        rows = _parquet(path)
        count, header = next(rows)
        return Table(path, header, rows, count)
    text, is_json = read_text(path), suffix in JSON_LINES
    rows = _json_lines(path, text) if is_json else delimited_rows(path, text, {*map(folded, landmarks)}, most)
    is_a_row_a_line = "\n\n" not in text and (is_json or '"' not in text)
    return Table(path, next(rows)[1], rows, is_a_row_a_line * text.count("\n") - LINES_SEARCHED_FOR_HEADER)


def _json_lines(path: Path, content: str) -> Rows:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)  # Numbers stay as written.

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines_of(content), 1):
            try:
                if text := line.lstrip("\ufeff").strip():
                    yield number, {folded(key): cell for key, cell in decoder.decode(text).items()}
            except (AttributeError, ValueError):
                raise UserError(f"{place(path, number)} is not a JSON object. Write one a line.") from None

    header = list(dict.fromkeys(key for _, row in islice(objects(), 1000) for key in row))
    yield 0, header
    yield from ((number, [text_of(row.get(key)) for key in header]) for number, row in objects())


def _archive(path: Path, wanted: set[str]) -> Rows:
    yield from enumerate(
        zip(*(map(text_of, each) for each in arrays.columns_in(path, wanted)), strict=True), 1
    )


def _parquet(path: Path) -> Rows:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        yield file.metadata.num_rows, file.schema_arrow.names
        batches = ([map(text_of, c.to_pylist()) for c in batch.columns] for batch in file.iter_batches(8192))
        yield from enumerate((row for columns in batches for row in zip(*columns, strict=True)), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({first_line(error)}). Rewrite it.") from None


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):  # pandas stores whole numbers so wherever one is missing.
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, list | dict):
        return NOT_SCALAR
    return "" if value is None else str(value)
