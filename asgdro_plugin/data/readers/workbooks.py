"""The table in a workbook: its sheet, its header, and formulas that have no value."""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from asgdro_plugin.data.readers import packed
from asgdro_plugin.data.readers.cells import column_of, text_of
from asgdro_plugin.data.readers.table import LINES_SEARCHED_FOR_HEADER, Body, Table, TableLimits, folded
from asgdro_plugin.errors import UserError, warn_once

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
Sheet = dict[int, list[Any]]
"""The rows that are not empty, by their numbers."""
_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)>(?:\s*(<f(?:[^>]*/>|[^>]*>[^<]*</f>))|(?=<v>#))\s*(?:<v>([^<]*))?'
)
"""One with a formula or an error."""
NO_VALUE = (
    "has no saved value, as when a script wrote it. Open it in a spreadsheet program and save it again."
)


def of_workbook(path: Path, landmarks: set[str], limits: TableLimits) -> Table:
    sheets = _visible_sheets(path, limits.max_table_gigabytes)
    headers = {name: _likeliest_header(rows, landmarks) for name, rows in sheets.items() if rows}
    if not headers:
        raise UserError(f"{path} is empty. It needs a header and a row for each example.")
    name, *rivals = sorted(headers, key=lambda name: -headers[name][0])
    (found, start), sheet = headers[name], sheets[name]
    if rivals and headers[rivals[0]][0] >= min(found, 2):
        raise UserError(f"The sheets {name} and {rivals[0]} of {path} may each be the table. Keep one.")
    if start > min(sheet):
        warn_once(f"The header of {path} is taken to be row {start}, and what is above it is left out.")
    rows = {line: cells for line, cells in sheet.items() if line > start and cells != sheet[start]}
    limits.check_rows(path, len(rows))
    header = list(map(text_of, sheet[start]))

    def read_body() -> Body:
        for cell, line, position, problem in _unreadable_cells(path, name):
            if line in rows and position < len(header) and not rows[line][position]:
                raise UserError(f"The formula in {cell} of {path} {problem}")
        columns = ([row[i] if row[i] != "" else None for row in rows.values()] for i in range(len(header)))
        return Body(list(map(column_of, columns)), np.array(list(rows), np.int64))

    return Table(path, header, read_body, f"a table, from its sheet {name}")


def _visible_sheets(path: Path, gigabytes: float) -> dict[str, Sheet]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    sheets = {}
    with packed.reading(path):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                packed.check_size(path, sum(member.file_size for member in archive.infolist()), gigabytes)
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    rows = book.get_sheet_by_name(about.name).to_python(skip_empty_area=False)
                    sheets[about.name] = {line: row for line, row in enumerate(rows, 1) if _is_filled(row)}
    return sheets


def _is_filled(row: list[Any]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)


def _likeliest_header(rows: Sheet, landmarks: set[str]) -> tuple[int, int]:
    """How many landmarks the best row has, and the number of the first such row."""
    top = list(rows)[:LINES_SEARCHED_FOR_HEADER]
    counts = [len(landmarks & {folded(text_of(cell)) for cell in rows[line]}) for line in top]
    return max(counts), top[counts.index(max(counts))]


def _unreadable_cells(path: Path, sheet: str) -> Iterator[tuple[str, int, int, str]]:
    """Each one's name, row, column and problem. calamine reads them as empty, or as a stand-in 0."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return
    with packed.reading(path), zipfile.ZipFile(path) as archive:
        was_never_computed = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        for letters, line, attributes, formula, value in _CELL.findall(archive.read(_member(archive, sheet))):
            position = sum(26**i * (letter - 64) for i, letter in enumerate(reversed(letters))) - 1
            place = (letters + line).decode(), int(line), position
            if b't="e"' in attributes and value != b"#N/A":
                yield *place, f"gives {value.decode()}. Correct it, or leave the cell empty."
            elif formula and (
                (not value and b't="str"' not in attributes) or (value == b"0" and was_never_computed)
            ):
                yield *place, NO_VALUE


def _member(archive: zipfile.ZipFile, sheet: str) -> str:
    """The file in the archive that holds a sheet."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    attributes = next(each.attrib for each in sheets if each.get("name") == sheet)
    link = next(value for name, value in attributes.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return posixpath.join("/xl", target).lstrip("/")
