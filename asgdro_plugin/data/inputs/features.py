"""A table's features as they were read: numbers and categories, before any encoding."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.copies import Keys, keys_of, unless_natural
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import Coded, Rows, in_batches
from asgdro_plugin.data.names import canonical, however_saved, without_zeros
from asgdro_plugin.data.readers.cells import is_numeric, is_text
from asgdro_plugin.data.readers.dates import read_dates
from asgdro_plugin.data.readers.numbers import COLUMNS_AT_ONCE, GAPS, has_comma, read_numbers
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import CATEGORY, DATE, NUMBER, Schema
from asgdro_plugin.errors import composed

Matrix = NDArray[Any]
CATEGORY_GAPS = GAPS - {"none"}
"""Among categories, "none" is often an answer."""
CELLS_AT_ONCE = 2**18
FEW_VALUES = 20


@dataclass(frozen=True)
class Features:
    names: list[str]
    """Of the numbers, which include dates."""
    numbers: Matrix
    categories: Mapping[str, Coded] = field(default_factory=dict)
    """As they were written, with a gap as the empty name."""
    day_first: Mapping[str, bool] = field(default_factory=dict)
    has_decimal_comma: bool = False

    @classmethod
    def read(cls, table: Table, schema: Schema) -> "Features":
        import pyarrow

        columns = {title: table.column(title) for title in schema.of_type(NUMBER, DATE)}
        orders = {}
        for title in schema.of_type(DATE):
            seconds, orders[title] = read_dates(
                columns[title], title, table.where, schema.day_first.get(title)
            )
            columns[title] = pyarrow.array(seconds)
        is_settled = schema.encoding is not None or table.is_typed
        may_group = schema.had_decimal_comma if is_settled else None
        if table.body.as_written and any(is_numeric(table.column(title)) for title in schema.of_type(NUMBER)):
            # Such a column has a decimal point. That settles all others, unless one has a comma.
            may_group = False
            if any(has_comma(column) for column in columns.values() if is_text(column)):
                columns |= {title: table.written(title) for title in schema.of_type(NUMBER)}
        numbers = read_numbers(columns, table.where, table.size, may_group_by_points=may_group)
        return cls(
            list(columns),
            numbers.values,
            {title: table.texts(title).renamed(tidied_category) for title in schema.of_type(CATEGORY)},
            {title: order for title, order in orders.items() if order is not None},
            numbers.has_decimal_comma,
        )

    def __len__(self) -> int:
        return len(self.numbers)

    def number_columns(self) -> Iterator[Matrix]:
        """A few are copied at once, since a single column is scattered in memory."""
        for start in range(0, len(self.names), COLUMNS_AT_ONCE):
            yield from np.ascontiguousarray(self.numbers[:, start : start + COLUMNS_AT_ONCE].T)

    def contents(self, rows: Rows) -> Iterator[bytes]:
        """Each row's values, for a fingerprint."""
        categories = [cells.renamed(however_saved) for cells in self.categories.values()]
        for part in in_batches(rows, max(1, CELLS_AT_ONCE // (len(self.names) + len(categories)))):
            texts = [Coded(cells.codes[part], cells.names).spelt_out() for cells in categories]
            for row, *cells in zip(_comparable(self.numbers[part]), *texts, strict=True):
                yield row.tobytes() + "\0".join(cells).encode(errors="surrogatepass")

    def keys(self) -> Keys:
        """A sum of each row's values with fixed random weights, which is quicker than a digest of each."""
        weights = np.frombuffer(hashlib.shake_128(b"numbers").digest(8 * len(self.names)), "<u8")
        keys, step = np.ones(len(self), np.uint64), max(1, CELLS_AT_ONCE // max(1, len(self.names)))
        for start in range(0, len(self), step):
            bits = _comparable(self.numbers[start : start + step]).view(np.uint32)
            keys[start : start + step] += (bits ^ (bits >> 16)) @ weights  # Round numbers have no low bits.
        for position, cells in enumerate(self.categories.values()):
            plain = (without_zeros(canonical(name)) for name in cells.names)
            written = (f"{position} {name}".encode(errors="surrogatepass") for name in plain)
            keys += keys_of(map(digest, written))[cells.codes]
        return keys

    def keys_unless_natural(self) -> Keys:
        """A row is expected again where few rows are possible, or where its values are all common."""
        keys = self.keys()
        _, of_row, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if len(sizes) == len(keys):
            return keys
        copies = sizes[of_row]
        others = np.maximum(len(keys) - copies, 1)
        expected, log_possible = others.astype(float), 0.0
        for codes, possible in self._values_by_column():
            expected *= (np.bincount(codes)[codes] - copies) / others
            log_possible += math.log(possible)
        # Both go by the different rows, or a table that was pasted in three times would pass.
        are_few_possible = log_possible <= math.log(2 * len(sizes))
        are_common = (expected * len(sizes) / len(keys) >= 0.5) & (expected >= copies / 10)
        return unless_natural(keys, are_few_possible | are_common | self._are_empty())

    def _are_empty(self) -> NDArray[np.bool_]:
        are_empty = np.asarray(np.isnan(self.numbers).all(1))
        for codes, names in self.categories.values():
            are_empty &= np.array([not name for name in names])[codes]
        return are_empty

    def _values_by_column(self) -> Iterator[tuple[Rows, float]]:
        """Each row's value as a code, and how many values the column could have."""
        for cells in self.categories.values():
            codes, names = cells.renamed(canonical)
            yield codes, len(names)
        for column in self.number_columns():
            values, codes = np.unique(column.astype(np.float32), return_inverse=True)
            known = values[~np.isnan(values)].astype(float)
            yield (
                codes,
                len(values) if len(values) <= FEW_VALUES else np.ptp(known) / np.diff(known).min() + 1,
            )


def _comparable(numbers: Matrix) -> Matrix:
    """In single precision, since formats round the last digits apart, with one zero and one kind of gap."""
    single = np.add(numbers, 0, dtype=np.float32, order="C")
    single[np.isnan(single)] = np.inf
    return single


def tidied_category(cell: str) -> str:
    return "" if cell.lower() in CATEGORY_GAPS else composed(cell)
