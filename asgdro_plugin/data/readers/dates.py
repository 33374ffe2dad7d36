"""Dates as tables write them, read as seconds since 1970 in UTC."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.readers.cells import Column, is_time, texts_in
from asgdro_plugin.data.readers.numbers import GAPS
from asgdro_plugin.errors import UserError

_TIME = r"(?:[ T,]+\d\d?:\d\d.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = re.compile(rf"[12]\d{{3}}(?:([-/.])\d\d?\1\d\d?{_TIME}|-(?:0[1-9]|1[0-2]))")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:[12]\d{{3}}|(?<=/)\d\d|(?<=\d\d\.\d\d\.)\d\d){_TIME}")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_WITH_MONTH = re.compile(
    rf"{_WEEKDAY}(?:\d\d?[- ]?{_MONTH}[- ]?(?:\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}}){_TIME}", re.I
)
_WITHOUT_DAY = re.compile(rf"(?:{_MONTH}[- ]|(?:0?[1-9]|1[0-2])/)[12]\d{{3}}", re.I)
_UNCLEAR = re.compile(rf"\d\d-\d\d-\d\d{_TIME}|{_MONTH}-\d\d", re.I)
"""Their two digits may be a day or a year."""
MONTHS = 12


def _is_date(cell: str) -> bool:
    return any(form.fullmatch(cell) for form in (_YEAR_FIRST, _YEAR_LAST, _WITH_MONTH, _WITHOUT_DAY))


def _filled(names: Sequence[str]) -> list[str]:
    return [name for name in names if name.lower() not in GAPS | {"nat"}]


def holds_dates(column: Column) -> bool:
    """If nearly all cells do, the rest are mistakes."""
    if is_time(column):
        return True
    values = _filled(texts_in(column).names)
    dates = [value for value in values if _is_date(value) or _UNCLEAR.fullmatch(value)]
    return bool(values) and len(dates) >= 0.9 * len(values)


def read_dates(
    column: Column, title: str, where: Callable[[int], str], day_first: bool | None = None
) -> tuple[NDArray[np.float64], bool | None]:
    """NaN for a gap, and whether the day came first. ``day_first`` settles what the cells leave open."""
    import pandas

    if is_time(column):
        return _seconds(pandas.to_datetime(column.to_pandas(date_as_object=False), utc=True)), day_first
    cells = texts_in(column)
    values = _filled(cells.names)

    def case(name: str) -> str:
        return f"{where(cells.first_with(name) or 0)} has {name[:40]!r} as its {title}"

    day_first = _order(values, day_first, case)
    seconds = _seconds(pandas.to_datetime(values, format="ISO8601", utc=True, errors="coerce"))
    seconds_of = {value: each for value, each in zip(values, seconds, strict=True) if _is_date(value)}
    for value in values:
        if _is_date(value) and np.isnan(seconds_of[value]):
            is_day_first = bool(day_first and _YEAR_LAST.fullmatch(value))
            time = pandas.to_datetime(
                [value], format="mixed", dayfirst=is_day_first, utc=True, errors="coerce"
            )
            seconds_of[value] = _seconds(time)[0]
        if np.isnan(seconds_of.get(value, np.nan)):
            raise UserError(
                f"{case(value)}, which is a column of dates. Write a date like 2020-12-31, leave the cell "
                "empty, or name the column in --category_columns."
            )
    return np.array([seconds_of.get(name, np.nan) for name in cells.names])[cells.codes], day_first


def _order(values: Sequence[str], usual: bool | None, case: Callable[[str], str]) -> bool | None:
    """Whether the day comes before the month, which any number over 12 tells."""
    written = [found for value in values if (found := _YEAR_LAST.fullmatch(value))]
    day_first = next((found[0] for found in written if int(found[1]) > MONTHS), None)
    month_first = next((found[0] for found in written if int(found[3]) > MONTHS), None)
    unclear = next((found[0] for found in written if int(found[1]) != int(found[3])), None)
    remedy = "Write the year first, as in 2020-12-31."
    if day_first and month_first:
        raise UserError(f"{case(day_first)}, with the day first, but {case(month_first)}. {remedy}")
    if day_first or month_first:
        return bool(day_first)
    if unclear and usual is None:
        raise UserError(f"{case(unclear)}, and no cell tells the day from the month. {remedy}")
    return usual


def _seconds(times: Any) -> NDArray[np.float64]:
    import pandas

    naive = pandas.DatetimeIndex(times).tz_localize(None).to_numpy().astype("datetime64[us]")
    seconds: NDArray[np.float64] = (naive - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return seconds
