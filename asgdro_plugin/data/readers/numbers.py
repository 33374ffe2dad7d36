"""Numbers as tables write them: with a decimal point or a decimal comma, and with gaps."""

import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.readers.cells import Column, as_text, is_numeric, is_text, joined
from asgdro_plugin.errors import UserError

GAPS = {"", "na", "n/a", "<na>", "nan", "null", "none", "?", "-", "#n/a"}
_POWER = r"(e[+-]?\d+)?"
_WITH_POINT = rf"[+-]?((\d+\.?\d*|\.\d+|[1-9]\d{{0,2}}(,\d{{3}})+(\.\d+)?){_POWER}|inf(inity)?)"
_WITH_COMMA = rf"[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?{_POWER}|inf(inity)?)"
_NUMBER = f"({_WITH_POINT}|{_WITH_COMMA})"
_SPACE, _DECORATION = "[ \xa0\u202f]", "[$€£¥%() \xa0-]*"
STRETCHES, CELLS_IN_A_STRETCH, COLUMNS_AT_ONCE = 10, 100, 8
LARGEST = float(np.finfo(np.float32).max)


class Numbers(NamedTuple):
    values: NDArray[np.float64]
    """Of shape (rows, columns), with NaN for a gap."""
    has_decimal_comma: bool


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(_NUMBER, cell, re.I | re.A))


def has_comma(cells: Column) -> bool:
    import pyarrow.compute as arrow

    return bool(arrow.any(arrow.match_substring(cells, ",")).as_py())


def _matching(cells: Column, pattern: str) -> Column:
    import pyarrow.compute as arrow

    return arrow.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)


def _bare(column: Column) -> Column:
    """Texts with gaps as nulls, an ASCII minus, and no spaces around them or between their digits."""
    import pyarrow
    import pyarrow.compute as arrow

    cells = arrow.utf8_trim_whitespace(as_text(column))
    cells = arrow.if_else(arrow.is_in(arrow.ascii_lower(cells), pyarrow.array(GAPS, cells.type)), None, cells)
    if arrow.any(arrow.match_substring_regex(cells, f"{_SPACE}|\N{MINUS SIGN}")).as_py():
        cells = arrow.replace_substring(cells, "\N{MINUS SIGN}", "-")
        is_grouped = _matching(cells, rf"[+-]?\d+({_SPACE}\d{{3}})+([.,]\d+)?")
        cells = arrow.if_else(is_grouped, arrow.replace_substring_regex(cells, _SPACE, ""), cells)
    return cells


def _cast(column: Column) -> NDArray[np.float64] | None:
    """None unless every cell is a number as programs write them."""
    import pyarrow

    try:
        if is_numeric(column) or is_text(column):
            # A cast that fails takes long to give up, and the first cells mostly tell.
            column[:CELLS_IN_A_STRETCH].cast(pyarrow.float64(), safe=False)
            return np.asarray(column.cast(pyarrow.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pyarrow.ArrowInvalid:
        pass
    return None


def _stretches_of(column: Column) -> Column:
    """Cells from all over it, which mostly tell its type."""
    starts = range(0, len(column), max(CELLS_IN_A_STRETCH, len(column) // STRETCHES))
    return joined([column[start : start + CELLS_IN_A_STRETCH] for start in starts] or [column])


def _has_fractions(values: NDArray[np.float64] | None) -> bool:
    return values is not None and not np.array_equal(values, np.trunc(values), equal_nan=True)


def holds_numbers(column: Column) -> bool:
    """If nearly all cells do, the rest are mistakes. Digits that follow a zero are a code."""
    import pyarrow.compute as arrow

    if is_numeric(column):
        return column.null_count < len(column)  # type: ignore[no-any-return]
    if _has_fractions(_cast(_stretches_of(column))):
        return True
    if (values := _cast(column)) is None:
        column = _bare(column)
        values = _cast(column)
    if _has_fractions(values):
        return True
    counted = arrow.value_counts(column.drop_null())
    cells, counts = counted.field("values"), counted.field("counts").to_numpy()
    if not len(cells) or arrow.any(_matching(cells, r"0\d+")).as_py():
        return False
    # With a unit or an accountant's sign they are refused, since as categories they would teach nothing.
    is_odd = ~_matching(cells, f"nan|{_DECORATION}{_NUMBER}{_DECORATION}").to_numpy(zero_copy_only=False)
    are_few = is_odd.mean() <= 0.1 or counts[is_odd].sum() <= counts.sum() / 100
    return bool(are_few and (values is None or not np.isnan(values).all()))


def read_numbers(
    columns: Mapping[str, Column], where: Callable[[int], str], size: int, *, may_group_by_points: bool | None
) -> Numbers:
    """One table has one decimal mark, which any cell that allows only one reading settles.

    Args:
        columns: By title.
        where: Where a row is written.
        size: The number of rows.
        may_group_by_points: Whether 1.234 may be over a thousand. With None it may beside whole numbers.
    """
    import pyarrow.compute as arrow

    values, marked = _plain_numbers(columns, size)
    texts = [title for title, column in columns.items() if not is_numeric(column)]
    cases = _Cases(columns, where)
    if odd := cases.first(marked, _NUMBER, matches=False):
        raise UserError(
            f"{odd}, which is a column of numbers. Write a plain number, leave the cell empty, or name the "
            "column in --category_columns."
        )
    comma = cases.first(marked, _WITH_POINT, matches=False)
    if marked or may_group_by_points is not False:
        point = cases.first(texts, _WITH_COMMA, matches=False)
        if comma and point:
            raise UserError(f"{comma}, with a decimal comma, but {point}. Use one decimal mark throughout.")
        if not (comma or point):
            _check_marks_are_clear(cases, texts, may_group_by_points)

    for position, title in enumerate(columns):
        if title in marked or (comma and title in texts):
            cells = arrow.replace_substring_regex(_bare(columns[title]), r"^\+|\." if comma else r"^\+|,", "")
            values[:, position] = _cast(arrow.replace_substring(cells, ",", "."))
    if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) >= LARGEST:
        row, position = np.argwhere(abs(values) >= LARGEST)[0].tolist()
        raise UserError(
            f"{cases.at(row, list(columns)[position])}, which is infinite or too large. "
            "Write a finite number, or leave the cell empty."
        )
    return Numbers(values, bool(comma))


def _plain_numbers(columns: Mapping[str, Column], size: int) -> tuple[NDArray[np.float64], list[str]]:
    """The columns that are written as programs write numbers, and the titles of the others."""
    import pyarrow

    values, titles = np.empty((size, len(columns))), list(columns)

    def read_block(start: int) -> list[str]:
        """A few columns at once, since a single one is scattered in memory."""
        own = titles[start : start + COLUMNS_AT_ONCE]
        block, others = np.empty((len(own), size)), []
        for row, title in zip(block, own, strict=True):
            found = _cast(columns[title])
            found = _cast(_bare(columns[title])) if found is None else found
            if found is None:
                others.append(title)
            else:
                row[:] = found
        values[:, start : start + len(own)] = block.T
        return others

    with ThreadPoolExecutor(pyarrow.cpu_count()) as threads:
        return values, list(
            chain.from_iterable(threads.map(read_block, range(0, len(titles), COLUMNS_AT_ONCE)))
        )


class _Cases(NamedTuple):
    """Finds a cell to quote in a message."""

    columns: Mapping[str, Column]
    where: Callable[[int], str]

    def at(self, row: int, title: str) -> str:
        return f"{self.where(row)} has {str(self.columns[title][row].as_py()).strip()[:40]!r} as its {title}"

    def first(self, titles: Iterable[str], pattern: str, *, matches: bool) -> str | None:
        import pyarrow.compute as arrow

        for title in titles:
            if (row := arrow.index(_matching(_bare(self.columns[title]), pattern), matches).as_py()) >= 0:
                return self.at(row, title)
        return None


def _check_marks_are_clear(cases: _Cases, titles: list[str], may_group_by_points: bool | None) -> None:
    """For a table in which no cell settles the decimal mark."""
    unclear = cases.first(titles, ".*,.*", matches=True)
    for title in titles if may_group_by_points is not False else ():
        # Where all of a column's cells have a point, the scaling undoes a wrong reading.
        if not unclear and (pointed := cases.first([title], r".*\..*", matches=True)):
            is_mixed = may_group_by_points or cases.first([title], r".*\..*", matches=False)
            unclear = pointed if is_mixed else None
    if unclear:
        raise UserError(
            f"{unclear}, which may mark decimals or thousands. Write it without a mark for thousands, "
            "or add a zero to its decimals."
        )
