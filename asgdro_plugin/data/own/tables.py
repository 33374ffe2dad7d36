"""Reading a table in any of its formats, as people really save them. Every cell stays text."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.data.inputs.decoding import ANY_SUFFIX
from asgdro_plugin.data.own import arrays, packed
from asgdro_plugin.data.own.delimited import LINES_SEARCHED_FOR_HEADER, Rows, delimited_rows, lines_of
from asgdro_plugin.errors import UserError, closest, first_line, warn_once
from asgdro_plugin.hparams import Settings, option
from asgdro_plugin.text_files import read_text

NOT_SCALAR = "\0a list or object"
DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list")
JSON, PARQUET = (".jsonl", ".ndjson", ".json"), (".parquet", ".pq")
SUFFIXES = (*DELIMITED, *JSON, *PARQUET, *packed.WORKBOOKS, ".npz")
_IMAGE = "|".join(map(re.escape, ANY_SUFFIX))
_LISTED = re.compile(rf"""\s*["']?([^,;\t]+?(?:{_IMAGE}))["']?(?:[ \t,;]+(-?\d+))?[\s,;]*""", re.I)


class TableLimits(Settings):
    max_rows: PositiveInt = option(20_000_000, "The limit on a table's rows", affects_results=False)
    max_table_gigabytes: PositiveFloat = option(
        1, "The limit on a compressed table or a workbook, unpacked", affects_results=False
    )


def folded(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Table:
    path: Path
    header: Sequence[str]
    rows: Rows
    least_rows: int = 0
    """Known without parsing them, so that too many are refused at once."""
    reading: str = "a table"
    """What it was taken for."""
    is_grouped_by_class: bool = False
    """For those that have no room for a group."""
    place: Callable[[int], str] | None = None
    """Where a row comes from, if that is no line of one file."""
    is_typed: bool = False
    """Whether its numbers were stored as numbers, so that a point can only mark decimals."""
    categories: Collection[str] = ()
    """The titles of columns that are declared to hold categories, even if they look like numbers."""
    held: Any = None
    """The inputs of a torch ``Dataset``, where they do not fit in cells."""

    def where(self, line: int) -> str:
        return self.place(line) if self.place else place(self.path, line)

    def not_scalar(self, line: int, position: int) -> UserError:
        title = self.header[position]
        return UserError(f"{self.where(line)} has a list or object as its {title}. Give one value.")

    def required(self, name: str, remedy: str) -> int:
        position = self.column(name)
        if position is None:
            guess = closest(name, map(str.strip, self.header))
            hint = f" Did you mean {guess!r}?" if guess else ""
            raise UserError(f"{self.path} has no column {name!r}, only: {self.listed}.{hint} {remedy}")
        return position

    def empty_cell(self, line: int, position: int) -> UserError:
        return UserError(f"{self.where(line)} has no {self.header[position].strip()}. Fill or drop the row.")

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
    return f"{'Line' if packed.format_of(path) in (*DELIMITED, *JSON[:2]) else 'Row'} {line} of {path}"


def is_table(path: Path) -> bool:
    return path.is_file() and packed.format_of(path) in SUFFIXES and not path.name.startswith((".", "~$"))


def read_table(path: Path, landmarks: Sequence[str], limits: TableLimits | None = None) -> Table:
    """Rows are parsed as they are asked for. ``landmarks`` are likely titles."""
    suffix, titles, limits = packed.format_of(path), {*map(folded, landmarks)}, limits or TableLimits()
    if suffix not in (SUFFIXES if suffix == path.suffix.lower() else (*DELIMITED, *JSON)):
        raise UserError(
            f"Cannot read {path}. Save it as .csv, .tsv, .jsonl, .xlsx, .parquet or .npz. "
            "Only the first three may be compressed, under a name such as data.csv.gz."
        )
    if arrays.is_archive(path):
        return Table(path, arrays.titles_in(path), _archive(path, titles))
    if suffix in packed.WORKBOOKS:
        return _sheet(path, titles, limits)
    if suffix in PARQUET:
        rows = _parquet(path)
        count, header = next(rows)
        return Table(path, header, rows, count, is_typed=True)
    text, is_json = read_text(path, packed.unpacked(path, limits.max_table_gigabytes)), suffix in JSON
    if not is_json and is_path_list(text):
        return Table(path, ["path", "label"], _listed(path, text), 0, "a list of images and classes", True)
    rows = _json(path, text) if is_json else delimited_rows(path, text, titles, limits.max_rows + 1)
    is_a_row_a_line = "\n\n" not in text and (suffix in JSON[:2] or '"' not in text)
    return Table(path, next(rows)[1], rows, is_a_row_a_line * text.count("\n") - LINES_SEARCHED_FOR_HEADER)


def is_path_list(text: str) -> bool:
    """A title above a header might end like a file's name, so two lines must."""
    lines = list(islice(filter(str.strip, lines_of(text)), 2))
    return bool(lines) and all(map(_LISTED.fullmatch, lines))


def _listed(path: Path, text: str) -> Rows:
    for number, line in enumerate(lines_of(text), 1):
        if found := _LISTED.fullmatch(line):
            yield number, found.groups("")
        elif line.strip(" \t\n,;"):
            raise UserError(f"{place(path, number)} is not an image's path and a class's number. Correct it.")


def _sheet(path: Path, landmarks: set[str], limits: TableLimits) -> Table:
    sheets = {
        name: [(line, cells) for line, row in enumerate(rows, 1) if any(map(str.strip, cells := _texts(row)))]
        for name, rows in packed.sheets_of(path, limits.max_table_gigabytes).items()
    }
    headers = {
        name: max((len(landmarks & {*map(folded, cells)}), -i) for i, (_, cells) in enumerate(top))
        for name, rows in sheets.items()
        if (top := rows[:LINES_SEARCHED_FOR_HEADER])
    }
    if not headers:
        raise UserError(f"{path} is empty. It needs a header and a row for each example.")
    name, *rivals = sorted(headers, key=lambda name: -headers[name][0])
    if rivals and headers[rivals[0]][0] >= min(headers[name][0], 2):
        raise UserError(f"The sheets {name} and {rivals[0]} of {path} may each be the table. Keep one.")
    (line, header), *rows = sheets[name][-headers[name][1] :]
    if headers[name][1]:
        warn_once(f"The header of {path} is taken to be row {line}, and what is above it is left out.")
    return Table(
        path, header, (row for row in rows if row[1] != header), 0, f"a table, from its sheet {name}"
    )


def _texts(values: Iterable[Any]) -> list[str]:
    return list(map(text_of, values))


def _json(path: Path, content: str) -> Rows:
    """An object a line, or one list of objects."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)  # Numbers stay as written.
    items: Any = None
    if packed.format_of(path) == ".json" and content.lstrip().startswith("["):
        try:
            items = decoder.decode(content)
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON ({error}). Correct it.") from None

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in enumerate(lines_of(content) if items is None else items, 1):
            try:
                if items or (text := item.lstrip("\ufeff").strip()):
                    row: Any = item if items else decoder.decode(text)
                    yield number, {folded(key): cell for key, cell in row.items()}
            except (AttributeError, ValueError):
                raise UserError(f"{place(path, number)} is not a JSON object. Write one a line.") from None

    header = list(dict.fromkeys(key for _, row in islice(objects(), 1000) for key in row))
    yield 0, header
    yield from ((number, _texts(map(row.get, header))) for number, row in objects())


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
    if isinstance(value, list | dict | tuple) or getattr(value, "shape", ()) != ():
        return NOT_SCALAR
    return "" if value is None else str(value)
