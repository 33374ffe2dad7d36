"""Vectors: a table's columns of numbers and categories, or an array of features."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.data.census import Census, some_of
from asgdro_plugin.data.grouped import VECTORS, Source, Sources, Task
from asgdro_plugin.data.inputs.encoders import rate_near
from asgdro_plugin.data.inputs.encoding import Encoding, Matrix
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.numbers import (
    GAPS,
    has_decimal_comma,
    holds_numbers,
    mixes_points,
    read_numbers,
)
from asgdro_plugin.data.own import arrays
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, folded, text_of
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.hparams import fixed, option

log = logging.getLogger(__name__)
LEAST_ROWS_TO_JUDGE = 20
_ID = r"(?i:(\b|_)id\b)|[a-z]I[dD]\b"
_APART = "\x1f"


class Vectors(InputKind):
    max_features: PositiveInt = option(20_000, "The limit on a vector's length", affects_results=False)
    max_gigabytes: PositiveFloat = option(8, "The limit on an unpacked `.npz`", affects_results=False)

    column, flag, cells_may_be_empty = "row", "feature_columns", True
    preprocessings = (VECTORS,)
    network = "asgdro_plugin.models.vectors:vector_classifier"
    table_defaults = {
        **fixed(backbone="mlp", optimizer="adamw", weight_decay=0.01, scheduler="cosine", warmup_steps=10),
        **fixed(batch_size=128, epochs=10),
        **rate_near(1e-3),
    }
    table_min_steps = 300

    @classmethod
    def is_in(cls, table: Table) -> bool:
        return arrays.is_archive(table.path)

    def positions(self, table: Table, named: Any, label: int, taken: Sequence[int]) -> list[int]:
        """In the order of their titles, so that the table's own order does not matter."""
        if arrays.is_archive(table.path):
            if named:
                raise UserError(
                    f"{table.path} has its inputs in the array features. Remove --feature_columns."
                )
            arrays.check_size(table.path, self.max_gigabytes)
            return [table.required(arrays.FEATURES, "Save one with a row for each example.")]
        free = {i: folded(title) for i, title in enumerate(table.header) if i not in taken and title.strip()}
        found: set[int] = set()
        for pattern in named:
            matches = [title for title in free.values() if fnmatchcase(title, folded(pattern))]
            names = matches if table.column(pattern) is None and matches else [pattern]
            found |= {table.required(name, "Correct --feature_columns.") for name in names}
        if label in found:
            raise UserError(
                f"--feature_columns names the label, {table.header[label].strip()}. Leave it out."
            )
        return sorted(found, key=lambda i: folded(table.header[i]))

    def joined(self, cells: Sequence[str]) -> str:
        return NOT_SCALAR if NOT_SCALAR in cells else _APART.join(cell.replace(_APART, " ") for cell in cells)

    def table_sources(self, census: Census) -> Sources:
        names, numbers, categories, comma = _read(census)
        training = np.flatnonzero(census.splits == 0)
        seen = {name: [cells[row] for row in training.tolist()] for name, cells in categories.items()}
        encoding = replace(Encoding.fit(names, numbers[training], seen), had_decimal_comma=comma)
        if not 0 < encoding.width <= self.max_features:
            widest = sorted(encoding.categories, key=lambda name: -len(encoding.categories[name]))[:1]
            raise UserError(
                f"The features make {encoding.width:,} inputs, and must make 1 to {self.max_features:,}. "
                f"Choose other columns{''.join(f' than {name}' for name in widest)}, "
                "or raise the hyperparameter max_features."
            )
        source = encoding.apply(numbers, categories)
        return Sources(source, source, (encoding.width,), VECTORS, asdict(encoding))

    def in_words(self, sources: Sources) -> list[str]:
        kinds = [list((sources.encoding or {})[kind]) for kind in ("numbers", "categories")]
        return ["Numbers: {}. Categories: {}.".format(*(some_of(names) or "none" for names in kinds))]

    def warnings(self, census: Census) -> Iterator[str]:
        names, numbers, categories, _ = _read(census)
        ids, copies, scattered, size = [], [], [], len(census.labels)
        columns: dict[str, Any] = {**dict(zip(names, numbers.T, strict=True)), **categories}
        for name, cells in columns.items() if size >= LEAST_ROWS_TO_JUDGE else ():
            values, codes = np.unique(cells, return_inverse=True)
            is_whole = name not in categories and (values % 1 == 0).all()
            is_a_count = is_whole and (np.ptp(values) < 2 * size or re.search(_ID, name))
            ids += [name] * bool(len(values) == size and (name in categories or is_a_count))
            scattered += [name] * bool(name in categories and (np.bincount(codes) == 1).sum() > size / 2)
            pairs = len(np.unique((codes * len(census.class_names) + census.labels)[census.labels >= 0]))
            few = max(len(census.class_names) + 1, size // 10)  # Many values give the label away by chance.
            copies += [name] * (pairs == len(values) and 1 < len(values) <= few)
        if ids:
            yield f"Features that look like ids, from which nothing general can be learnt: {some_of(ids)}."
        if scattered := [name for name in scattered if name not in ids]:
            yield f"Features whose categories mostly occur once, and so are ignored: {some_of(scattered)}."
        if copies:
            yield f"Features that copy the label, which inflates scores: {some_of(copies)}."

    def read_new(
        self, table: Table, names: Sequence[str], task: Task
    ) -> tuple[list[Any], list[Any], list[int]]:
        encoding = _encoding_of(task)
        if arrays.is_archive(table.path):
            arrays.check_size(table.path, self.max_gigabytes)
            examples: list[Any] = list(arrays.features_in(table.path, len(encoding.numbers)))
            return list(range(1, len(examples) + 1)), examples, []
        wanted = [*encoding.numbers, *encoding.categories]
        positions = [table.required(name, "The run was trained on it. Add it.") for name in wanted]
        rows = {line: [cells[i].strip() for i in positions] for line, cells in table.rows}
        columns, lines = dict(zip(wanted, zip(*rows.values(), strict=True), strict=False)), list(rows)
        if lines and lines[-1] - lines[0] >= len(lines):
            log.warning("Empty rows get no prediction. The column line says where each row is.")
        # All rows at once, since any of them may tell the decimal mark.
        numbers = read_numbers(
            {n: columns.get(n, ()) for n in encoding.numbers},
            lambda row: table.where(lines[row]),
            may_group_by_points=encoding.had_decimal_comma and not table.is_typed,
        )
        read = zip(*numbers, *(columns.get(name, ()) for name in encoding.categories), strict=True)
        return list(range(1, len(lines) + 1)), [dict(zip(wanted, row, strict=True)) for row in read], lines

    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        encoding = _encoding_of(task)
        if examples and not all(isinstance(example, Mapping) for example in examples):
            if encoding.numbers != arrays.names_of(len(encoding.numbers)) or encoding.categories:
                raise UserError(
                    "This run reads a table's columns. Pass a table, a DataFrame or a list of dicts."
                )
            return encoding.apply(arrays.checked_features(examples, "The input", len(encoding.numbers)), {})
        rows = [
            {folded(str(title)): text_of(value).strip() for title, value in row.items()} for row in examples
        ]
        wanted = [*encoding.numbers, *encoding.categories]
        if lacking := [name for name in wanted if not (rows and all(folded(name) in row for row in rows))]:
            raise UserError(
                f"The examples lack the column {lacking[0]!r}, which the run was trained on. Add it."
            )
        columns = {name: [row[folded(name)] for row in rows] for name in wanted}
        is_text = all(isinstance(value, str) for row in examples for value in row.values())
        numbers = read_numbers(
            {name: columns[name] for name in encoding.numbers},
            lambda row: f"Example {row + 1}",
            may_group_by_points=encoding.had_decimal_comma and is_text,
        )
        categories = {name: _tidied(columns[name]) for name in encoding.categories}
        for name, known in encoding.categories.items():
            if known and not set(categories[name]) <= set(known):
                warn_once(
                    f"{name} has categories that training lacked. They count as none of the known ones."
                )
        return encoding.apply(_matrix(numbers, len(rows)), categories)

    def listed_in(self, path: Path) -> list[str]:
        raise UserError(f"This run classifies rows of features, and {path} is no table or .npz. Give one.")


def _encoding_of(task: Task) -> Encoding:
    if task.encoding is None:
        raise UserError("This run's vectors come from a plugin. Use asgdro_plugin.load_run on tensors.")
    return Encoding(**task.encoding)


def _read(census: Census) -> tuple[list[str], Matrix, dict[str, list[str]], bool]:
    """The numbers' names and values, the categories, and whether decimals have commas.

    The training rows say which columns hold numbers.
    """
    if census.table and arrays.is_archive(census.table):
        features = arrays.features_in(census.table)
        return arrays.names_of(features.shape[1]), features, {}, False
    columns = dict(
        zip(census.titles, zip(*(row.split(_APART) for row in census.inputs), strict=True), strict=True)
    )
    training = np.flatnonzero(census.splits == 0).tolist()
    numeric = {
        name: cells
        for name, cells in columns.items()
        if name not in census.categories and holds_numbers([cells[row] for row in training])
    }
    numbers = read_numbers(
        numeric,
        census.where,
        may_group_by_points=not census.is_typed and any(map(mixes_points, numeric.values())),
    )
    categories = {name: _tidied(cells) for name, cells in columns.items() if name not in numeric}
    return (
        list(numeric),
        _matrix(numbers, len(census.inputs)),
        categories,
        has_decimal_comma(numeric.values()),
    )


def _tidied(cells: Sequence[str]) -> list[str]:
    tidy = {
        cell: "" if cell.lower() in GAPS - {"none"} else unicodedata.normalize("NFC", cell)
        for cell in set(cells)
    }
    return [tidy[cell] for cell in cells]


def _matrix(columns: Sequence[Matrix], size: int) -> Matrix:
    return np.stack(columns, axis=1) if columns else np.zeros((size, 0))
