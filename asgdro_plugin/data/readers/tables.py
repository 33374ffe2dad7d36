"""Reading a table in any of its formats, as people really save them."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from asgdro_plugin.data.readers import arrays, packed, records, workbooks
from asgdro_plugin.data.readers.cells import column_of
from asgdro_plugin.data.readers.delimited import of_delimited
from asgdro_plugin.data.readers.headers import lines_of
from asgdro_plugin.data.readers.image_files import ANY_SUFFIX
from asgdro_plugin.data.readers.table import Body, Table, TableLimits, folded
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.text_files import decoded

DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list")
JSON, PARQUET = (".jsonl", ".ndjson", ".json"), (".parquet", ".pq")
SUFFIXES = (*DELIMITED, *JSON, *PARQUET, *workbooks.SUFFIXES, ".npz")
_IMAGE = "|".join(map(re.escape, ANY_SUFFIX))
_LISTED = re.compile(rf"""\s*["']?([^,;\t]+?(?:{_IMAGE}))["']?(?:[ \t,;]+(-?\d+))?[\s,;]*""", re.I)


def is_table(path: Path) -> bool:
    return path.is_file() and packed.format_of(path) in SUFFIXES and not path.name.startswith((".", "~$"))


def read_table(path: Path, landmarks: Sequence[str], limits: TableLimits) -> Table:
    """``landmarks`` are likely titles."""
    suffix, titles = packed.format_of(path), {*map(folded, landmarks)}
    if suffix not in (SUFFIXES if suffix == path.suffix.lower() else (*DELIMITED, *JSON)):
        raise UserError(
            f"Cannot read {path}. Save it as .csv, .tsv, .jsonl, .xlsx, .parquet or .npz. "
            "Only the first three may be compressed, under a name such as data.csv.gz."
        )
    if arrays.is_archive(path):
        return arrays.of_archive(path, titles, limits)
    if suffix in workbooks.SUFFIXES:
        return workbooks.of_workbook(path, titles, limits)
    if suffix in PARQUET:
        return _of_parquet(path, limits)

    def read_text() -> str:
        return decoded(packed.unpacked(path, limits.max_table_gigabytes))

    text = read_text()
    if suffix in JSON:
        return records.of_json(path, text, limits, may_be_list=suffix == ".json")
    if is_path_list(text):
        return _of_path_list(path, text, limits)
    return of_delimited(path, text, read_text, titles, limits)


def is_path_list(text: str) -> bool:
    """A title above a header might end like a file's name, so two lines must."""
    lines = list(islice(filter(str.strip, lines_of(text)), 2))
    return bool(lines) and all(map(_LISTED.fullmatch, lines))


def _of_path_list(path: Path, text: str, limits: TableLimits) -> Table:
    def read_body() -> Body:
        rows = {}
        for number, line in enumerate(lines_of(text), 1):
            if found := _LISTED.fullmatch(line):
                rows[number] = found.groups("")
                limits.check_rows(path, len(rows))
            elif line.strip(" \t\n,;"):
                raise UserError(
                    f"Line {number} of {path} is not an image's path and a class's number. Correct it."
                )
        return Body(list(map(column_of, zip(*rows.values(), strict=True))), np.array(list(rows)))

    reading = "a list of images and classes"
    return Table(
        path, ["path", "label"], read_body, reading, "Line", has_classes=True, is_grouped_by_class=True
    )


def _of_parquet(path: Path, limits: TableLimits) -> Table:
    import pyarrow.parquet

    def damage(error: Exception) -> UserError:
        return UserError(f"{path} is not a whole Parquet file ({first_line(error)}). Rewrite it.")

    def read_body() -> Body:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                whole = file.read(use_threads=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise damage(error) from None
        # Parquet gives categories of numbers back as plain numbers.
        named = zip(schema.names, whole.columns, strict=True)
        return Body.of([cells.dictionary_encode() if name in categories else cells for name, cells in named])

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            schema, size = file.schema_arrow, file.metadata.num_rows
    except (pyarrow.ArrowException, OSError) as error:
        raise damage(error) from None
    limits.check_rows(path, size)
    about = schema.pandas_metadata or {"columns": [], "index_columns": []}
    categories = {each.get("field_name") for each in about["columns"] if each["pandas_type"] == "categorical"}
    index = [name for name in about["index_columns"] if isinstance(name, str)]
    return Table(path, schema.names, read_body, index=index)
