"""Numbers as tables write them: with a decimal point or a decimal comma, and with gaps."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.errors import UserError

GAPS = {"", "na", "n/a", "nan", "null", "none", "?", "-", "#n/a"}
_POWER = r"([eE][+-]?\d+)?"
_WITH_POINT = re.compile(
    rf"[+-]?((\d+\.?\d*|\.\d+|[1-9]\d{{0,2}}(,\d{{3}})+(\.\d+)?){_POWER}|inf(inity)?)", re.I | re.A
)
_WITH_COMMA = re.compile(rf"[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?{_POWER}|inf(inity)?)", re.I | re.A)


def _bare(cell: str) -> str:
    """Without the spaces that group digits, and with an ASCII minus."""
    return re.sub(r"(?<=\d)[ \xa0\u202f](?=\d{3}(\D|$))", "", cell).replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT.fullmatch(cell := _bare(cell)) or _WITH_COMMA.fullmatch(cell))


def is_meant_as_number(cell: str) -> bool:
    """Also with a unit or an accountant's sign, which are refused, since as categories they teach nothing."""
    return is_number(cell.strip("$€£¥%()- \xa0"))


def holds_numbers(cells: Collection[str]) -> bool:
    """If nearly all cells do, the rest are mistakes."""
    values = filled(cells)
    others = {cell for cell in values if not is_meant_as_number(cell)}
    rows, odd_rows = (sum(cell in kind for cell in cells) for kind in (values, others))
    return bool(values) and (len(others) <= len(values) / 10 or odd_rows <= rows / 100)


def mixes_points(cells: Collection[str]) -> bool:
    """As 850 and 4.321 do. Where all have a point, the scaling undoes a wrong reading."""
    return len({"." in cell for cell in filled(cells)}) == 2


def filled(cells: Collection[str]) -> set[str]:
    return {cell for cell in set(cells) if cell.lower() not in GAPS}


def has_decimal_comma(columns: Iterable[Sequence[str]]) -> bool:
    return any(not _WITH_POINT.fullmatch(_bare(cell)) for cells in columns for cell in filled(cells))


def read_numbers(
    columns: Mapping[str, Sequence[str]], where: Callable[[int], str], *, may_group_by_points: bool = False
) -> list[NDArray[np.float64]]:
    """NaN for a gap. One table has one decimal mark, which any cell that allows only one reading settles."""
    values = {name: {cell: _bare(cell) for cell in filled(cells)} for name, cells in columns.items()}

    def first(test: Callable[[str], object]) -> str | None:
        for name, own in values.items():
            if found := {cell for cell, bare in own.items() if test(bare)}:
                row = next(row for row, cell in enumerate(columns[name]) if cell in found)
                return f"{where(row)} has {columns[name][row][:40]!r} as its {name}"
        return None

    if odd := first(lambda cell: not is_number(cell)):
        raise UserError(
            f"{odd}, which is a column of numbers. Write a plain number, or leave the cell empty."
        )
    comma = first(lambda cell: not _WITH_POINT.fullmatch(cell))
    point = first(lambda cell: not _WITH_COMMA.fullmatch(cell))
    if comma and point:
        raise UserError(f"{comma}, with a decimal comma, but {point}. Use one decimal mark throughout.")
    marks = {",", "."} if may_group_by_points else {","}
    if not (comma or point) and (unclear := first(marks.intersection)):
        raise UserError(
            f"{unclear}, which may mark decimals or thousands. Write it without a mark for thousands, "
            "or add a zero to its decimals."
        )

    def number(cell: str) -> float:
        return float(cell.replace(".", "").replace(",", ".") if comma else cell.replace(",", ""))

    if endless := first(lambda cell: not abs(number(cell)) < float(np.finfo(np.float32).max)):
        raise UserError(
            f"{endless}, which is infinite or too large. Write a finite number, or leave the cell empty."
        )
    tables = ({cell: number(bare) for cell, bare in own.items()} for own in values.values())
    return [
        np.array([table.get(cell, np.nan) for cell in columns[name]])
        for name, table in zip(values, tables, strict=True)
    ]
