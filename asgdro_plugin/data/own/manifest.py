"""A table of examples, checked and coded. It needs no torch."""

import csv
import hashlib
import io
import os
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from asgdro_plugin.data.census import Census, Codes, some_of
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import NO_LABEL
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.names import TEST, in_order, whole_number
from asgdro_plugin.data.own.folders import opened
from asgdro_plugin.data.own.roles import Combination, settled, split_of
from asgdro_plugin.data.own.splitting import SHARE_PER_HELD_OUT_SPLIT, completed
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, TableLimits, folded
from asgdro_plugin.data.spec import DataRequest, Loading
from asgdro_plugin.errors import UserError


@dataclass(frozen=True)
class Manifest:
    table: Table
    kind: InputKind
    census: Census
    domain_of_group: tuple[int, ...]
    given_splits: Codes | None
    lines: Sequence[int]

    def check_files_exist(self) -> None:
        check_exist(self.kind, self.census.inputs, self.census.where)

    def digest_of_inputs(self) -> str:
        folder = f"{self.table.path.parent}{os.sep}"
        inputs = (example.removeprefix(folder) for example in self.census.inputs)
        return hashlib.sha256("\0".join(inputs).encode(errors="replace")).hexdigest()

    def split_as_csv(self) -> str | None:
        """None where the data supplied all of it."""
        if self.census.splits is self.given_splits:
            return None
        text, place = io.StringIO(), self.table.place
        rows = zip(map(place or int, self.lines), self.census.splits.tolist(), strict=True)
        body = ((line, SPLITS[split]) for line, split in rows)
        csv.writer(text, lineterminator="\n").writerows([("example" if place else "line", "split"), *body])
        return text.getvalue()


def check_exist(kind: InputKind, examples: Sequence[str], where: Callable[[int], str]) -> None:
    if (row := kind.first_missing(examples)) is not None:
        raise UserError(
            f"{where(row)} names {examples[row]}, which does not exist. Paths are relative to the table."
        )


def read_manifest(path: Path, request: DataRequest, in_memory: Table | None = None) -> Manifest:
    table, most_groups = in_memory or opened(path, request), Loading.of(request.hparams).max_groups
    assert isinstance(table, Table)
    kind, most_rows = (
        request.columns.kind_in(table).of(request.hparams),
        TableLimits.of(request.hparams).max_rows,
    )
    label, grouping, split = _coded_columns(table, request)
    positions = [label, *grouping, *split]
    sources = kind.positions(table, getattr(request.columns, kind.flag), label, positions)
    # Rows have few distinct combinations of these cells, so each is cleaned and checked once.
    combination_of, codes, combinations = itemgetter(*positions, label), dict[Any, int](), list[Combination]()
    inputs, coded, lines, group_keys = [], array("q"), array("q"), set()
    for line, cells in table.rows:
        if (raw := combination_of(cells)) not in codes:
            codes[raw] = len(codes)
            combinations.append(_cleaned(table, line, positions, raw[:-1], has_split=bool(split)))
            group_keys.add(combinations[-1].group)
            if len(group_keys) > most_groups:
                raise _too_many(table.path, "groups", most_groups)
        if not (value := kind.joined([cells[i].strip() for i in sources])) and not kind.cells_may_be_empty:
            raise table.empty_cell(line, sources[0])
        if value == NOT_SCALAR:
            raise UserError(f"{table.where(line)} has a list or object as an input. Give one value.")
        inputs.append(value)
        coded.append(codes[raw])
        lines.append(line)
        if max(len(lines), table.least_rows) > most_rows:
            raise _too_many(table.path, "rows", most_rows)

    combinations, remarks = settled(table, combinations, grouping, request)
    rows, order = np.asarray(coded), sorted if request.as_released else _in_order
    classes, labels = _numbered([(each.label,) if each.label else None for each in combinations], rows, order)
    if len(classes) < 2:
        raise UserError(f"{table.path} has {len(rows)} examples of {len(classes)} class(es). It needs two.")
    keys, groups = _numbered(
        [each.group if each.label and all(each.group or [""]) else None for each in combinations], rows, order
    )
    titles = [folded(table.header[i]) for i in grouping]
    names = [group_name(titles, key) for key in keys]
    given = np.array([split_of(each.split) for each in combinations])[rows] if split else None
    strata = groups if (groups[labels >= 0] >= 0).all() else labels
    splits = completed(table.path, given, strata, labels, request.trial_seed)
    census = Census([name for (name,) in classes], names, SPLITS, labels, groups, splits, table=path)
    reading = [_in_words(table, sources, label, grouping, split), *remarks]
    if splits is not given:
        lacking, drawn = ("splits", "val and to test") if given is None else ("val rows", "val")
        share = f"{SHARE_PER_HELD_OUT_SPLIT:.0%} of each training {'group' if strata is groups else 'class'}"
        reading.append(f"It has no {lacking}, so the trial draws {share} to go to {drawn}.")
    if unlabelled := int((labels == NO_LABEL).sum()):
        reading.append(f"{unlabelled:,} test examples have no label, so they get predictions and no score.")
    census = replace(census, inputs=kind.from_cells(inputs, table.path), reading=reading)
    titles = [table.header[i].strip() for i in sources]
    census = replace(census, is_typed=table.is_typed, categories=table.categories, held=table.held)
    census = replace(census, titles=titles, where=lambda row: table.where(lines[row]))
    attributes = [tuple(value for value, i in zip(key, grouping, strict=True) if i != label) for key in keys]
    return Manifest(table, kind, census, _domains(attributes, census), given, lines)


def group_name(titles: Sequence[str], values: Sequence[str]) -> str:
    return values[0] if len(values) == 1 else ", ".join(map(" = ".join, zip(titles, values, strict=True)))


def tidied(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().strip("\u200b\ufeff"))


def _in_words(table: Table, sources: list[int], label: int, grouping: list[int], split: list[int]) -> str:
    parts = {"inputs": sources, "classes": [label], "groups": grouping, "splits": split}
    named = (
        f"{part} from {some_of(table.header[i].strip() for i in own)}" for part, own in parts.items() if own
    )
    if table.is_grouped_by_class and grouping == [label]:
        return f"Read {table.path} as {table.reading}. With no other group, the classes are the groups."
    return f"Read {table.path} as {table.reading}, with {', '.join(named)}."


def _too_many(path: Path, things: str, limit: int) -> UserError:
    return UserError(f"{path} has more than {limit:,} {things}. Raise the hyperparameter max_{things}.")


def _coded_columns(table: Table, request: DataRequest) -> tuple[int, list[int], list[int]]:
    """The positions of the label, of the grouping columns, and of the split if there is one."""
    columns = request.columns
    label = table.required(columns.name_of("label"), "Name the classes' column with --label_column.")
    if request.groupby and columns.group_column:
        raise UserError("--groupby and --group_column both name the groups. Keep one.")
    remedy = (
        "Name the groups' columns with --groupby; the label's may be one. Or have them found, with "
        """--hparams '{"infer_groups": true}'."""
    )
    usual = columns.name_of("label" if table.is_grouped_by_class and not columns.group_column else "group")
    is_absent = request.infers_groups and not columns.group_column and table.column(usual) is None
    grouping = {table.required(name, remedy) for name in request.groupby or [usual] * (not is_absent)}
    has_split = columns.split_column or table.column("split") is not None
    split = [table.required(columns.name_of("split"), "Correct --split_column.")] if has_split else []
    return label, sorted(grouping, key=lambda i: folded(table.header[i])), split


def _cleaned(
    table: Table, line: int, positions: Sequence[int], raw: Sequence[str], *, has_split: bool
) -> Combination:
    values = list(map(tidied, raw))
    if NOT_SCALAR in values:
        raise table.not_scalar(line, positions[values.index(NOT_SCALAR)])
    split = whole_number(values[-1].casefold()) if has_split else ""
    if has_split and not split:
        raise table.empty_cell(line, positions[-1])
    if not values[0] and split_of(split) != TEST:
        raise table.empty_cell(line, positions[0])
    if has_split and split_of(split) is None:
        raise UserError(f"{table.where(line)} has the split {raw[-1]!r}. Write train, val or test.")
    return Combination(line, values[0], tuple(values[1 : len(values) - has_split]), split)


def _in_order(keys: set[tuple[str, ...]]) -> list[tuple[str, ...]]:
    ranks = [{name: i for i, name in enumerate(in_order(set(names)))} for names in zip(*keys, strict=True)]
    return sorted(keys, key=lambda key: [rank[name] for rank, name in zip(ranks, key, strict=True)])


def _numbered(values: Sequence[Any], rows: Codes, order: Any = sorted) -> tuple[list[Any], Codes]:
    """The distinct values in order, and each row's place among them. None has no place."""
    number_of = {value: number for number, value in enumerate(order(set(values) - {None}))}
    return list(number_of), np.array([number_of.get(value, NO_LABEL) for value in values], np.int64)[rows]


def _domains(attributes: Sequence[tuple[str, ...]], census: Census) -> tuple[int, ...]:
    """Each group less its class. Where that still gives the class away, all groups are one domain."""
    distinct, domains = _numbered(attributes, np.arange(len(attributes)))
    known = census.groups >= 0
    pairs = np.unique(domains[census.groups[known]] * len(census.class_names) + census.labels[known])
    return tuple(domains.tolist()) if len(pairs) > len(distinct) else (0,) * len(attributes)
