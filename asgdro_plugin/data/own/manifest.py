"""A table of examples, checked and coded. It needs no torch."""

import hashlib
import logging
import os
import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from asgdro_plugin.data.census import Census, Codes
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, folded, place, read_table
from asgdro_plugin.data.spec import DataRequest, Loading
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import option

log = logging.getLogger(__name__)
_SPELLINGS = ("train training", "val valid validation dev", "test testing")
SPLIT_OF = {name: split for split, names in enumerate(_SPELLINGS) for name in names.split()}
SHARE_PER_HELD_OUT_SPLIT = 0.15


class TableLimits(Loading):
    max_rows: PositiveInt = option(20_000_000, "The limit on a table's rows", affects_results=False)


@dataclass(frozen=True)
class Manifest:
    path: Path
    kind: InputKind
    census: Census
    domain_of_group: tuple[int, ...]
    made_split: bool

    def check_files_exist(self) -> None:
        check_exist(self.kind, self.census.inputs, self.path, self.census.lines)

    def digest_of_inputs(self) -> str:
        folder = f"{self.path.parent}{os.sep}"
        inputs = (example.removeprefix(folder) for example in self.census.inputs)
        return hashlib.sha256("\0".join(inputs).encode(errors="replace")).hexdigest()

    def split_as_csv(self) -> str:
        rows = zip(self.census.lines, self.census.splits.tolist(), strict=True)
        return "line,split\n" + "".join(f"{line},{SPLITS[split]}\n" for line, split in rows)


def check_exist(kind: InputKind, examples: Sequence[str], table: Path, lines: Sequence[int]) -> None:
    if (row := kind.first_missing(examples)) is not None:
        raise UserError(
            f"{place(table, lines[row])} names {examples[row]}, which does not exist. "
            "Paths are relative to the table."
        )


def read_manifest(path: Path, request: DataRequest) -> Manifest:
    limits = TableLimits.of(request.hparams)
    table = read_table(path, [*request.columns.landmarks, *(request.groupby or ())], limits.max_rows + 1)
    kind = request.columns.kind_in(table).of(request.hparams)
    label, grouping, split = _coded_columns(table, request)
    positions = [label, *grouping, *split]
    sources = kind.positions(table, getattr(request.columns, kind.flag), label, positions)
    # Rows have few distinct combinations of these cells, so each is cleaned and checked once.
    combination_of, codes, combinations = itemgetter(*positions), dict[Any, int](), []
    inputs, coded, lines, group_keys = [], array("q"), array("q"), set()
    for line, cells in table.rows:
        if (raw := combination_of(cells)) not in codes:
            codes[raw] = len(codes)
            combinations.append(_cleaned(table, line, positions, raw, has_split=bool(split)))
            group_keys.add(combinations[-1][1 : 1 + len(grouping)])
            if len(group_keys) > limits.max_groups:
                raise _too_many(table.path, "groups", limits.max_groups)
        if not (value := kind.joined([cells[i].strip() for i in sources])) and not kind.cells_may_be_empty:
            raise _empty_cell(table, line, sources[0])
        if value == NOT_SCALAR:
            raise UserError(f"{table.where(line)} has a list or object as an input. Give one value.")
        inputs.append(value)
        coded.append(codes[raw])
        lines.append(line)
        if max(len(lines), table.least_rows) > limits.max_rows:
            raise _too_many(table.path, "rows", limits.max_rows)

    rows = np.asarray(coded)
    classes, labels = _numbered([combination[0] for combination in combinations], rows)
    if len(classes) < 2:
        raise UserError(f"{table.path} has {len(rows)} examples of {len(classes)} class(es). It needs two.")
    keys, groups = _numbered([combination[1 : 1 + len(grouping)] for combination in combinations], rows)
    titles = [folded(table.header[i]) for i in grouping]
    names = [k[0] if len(k) == 1 else ", ".join(map(" = ".join, zip(titles, k, strict=True))) for k in keys]
    given = np.array([SPLIT_OF[combination[-1]] for combination in combinations])[rows] if split else None
    splits = _completed(table.path, given, groups, labels, request.trial_seed)
    census = Census(classes, names, SPLITS, labels, groups, splits, kind.from_cells(inputs, table.path))
    census = replace(census, table=path, titles=[table.header[i].strip() for i in sources], lines=lines)
    attributes = [tuple(value for value, i in zip(key, grouping, strict=True) if i != label) for key in keys]
    return Manifest(path, kind, census, _domains(attributes, census), splits is not given)


def _too_many(path: Path, things: str, limit: int) -> UserError:
    return UserError(f"{path} has more than {limit:,} {things}. Raise the hyperparameter max_{things}.")


def _coded_columns(table: Table, request: DataRequest) -> tuple[int, list[int], list[int]]:
    """The positions of the label, of the grouping columns, and of the split if there is one."""
    columns = request.columns
    label = table.required(columns.name_of("label"), "Name the classes' column with --label_column.")
    if request.groupby and columns.group_column:
        raise UserError("--groupby and --group_column both name the groups. Keep one.")
    remedy = "Name the groups' columns with --groupby; the label's may be one."
    grouping = {table.required(name, remedy) for name in request.groupby or [columns.name_of("group")]}
    has_split = columns.split_column or table.column("split") is not None
    split = [table.required(columns.name_of("split"), "Correct --split_column.")] if has_split else []
    return label, sorted(grouping, key=lambda i: folded(table.header[i])), split


def _empty_cell(table: Table, line: int, position: int) -> UserError:
    return UserError(f"{table.where(line)} has no {table.header[position].strip()}. Fill or drop the row.")


def _cleaned(
    table: Table, line: int, positions: Sequence[int], raw: Sequence[str], *, has_split: bool
) -> tuple[str, ...]:
    values = [unicodedata.normalize("NFC", cell.strip().strip("\u200b\ufeff")) for cell in raw]
    if NOT_SCALAR in values:
        title = table.header[positions[values.index(NOT_SCALAR)]]
        raise UserError(f"{table.where(line)} has a list or object as its {title}. Give one value.")
    if "" in values:
        raise _empty_cell(table, line, positions[values.index("")])
    if has_split:
        values[-1] = values[-1].casefold()
        if values[-1] not in SPLIT_OF:
            raise UserError(f"{table.where(line)} has the split {raw[-1]!r}. Write train, val or test.")
    return tuple(values)


def _numbered(values: Sequence[Any], rows: Codes) -> tuple[list[Any], Codes]:
    """The distinct values in order, and each row's place among them."""
    number_of = {value: number for number, value in enumerate(sorted(set(values)))}
    return list(number_of), np.array([number_of[value] for value in values], np.int64)[rows]


def _domains(attributes: Sequence[tuple[str, ...]], census: Census) -> tuple[int, ...]:
    """Each group less its class. Where that still gives the class away, all groups are one domain."""
    distinct, domains = _numbered(attributes, np.arange(len(attributes)))
    pairs = np.unique(domains[census.groups] * len(census.class_names) + census.labels)
    return tuple(domains.tolist()) if len(pairs) > len(distinct) else (0,) * len(attributes)


def _completed(path: Path, given: Codes | None, groups: Codes, labels: Codes, seed: int) -> Codes:
    splits = stratified_split(groups, labels, 2, seed) if given is None else given
    if not (splits == 0).any():
        raise UserError(f"{path} has no rows in the split train. Correct its split column.")
    if given is not None and not (splits == 1).any():
        share = f"{SHARE_PER_HELD_OUT_SPLIT:.0%}"
        log.warning("%s has no val rows, so %s of each training group becomes that.", path, share)
        splits, training = splits.copy(), splits == 0
        splits[training] = stratified_split(groups[training], labels[training], 1, seed)
    if not (splits == 1).any():
        raise UserError(f"{path} has no group with two examples, so none can validate. Use coarser groups.")
    return splits


def stratified_split(groups: Codes, labels: Codes, held_out_splits: int, seed: int) -> Codes:
    """Each group gives its share to each held-out split, at least one if it can, spread over its classes."""
    random = np.random.RandomState(seed)
    shuffle = random.permutation
    order = np.lexsort((shuffle(len(groups)), shuffle(labels.max() + 1)[labels], groups))
    sizes = np.bincount(groups)
    size = sizes[groups[order]]
    position = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]
    wanted = held_out_splits * np.maximum(1, np.round(SHARE_PER_HELD_OUT_SPLIT * size).astype(np.int64))
    taken = np.minimum(wanted, size - 1)
    # Picks are evenly spaced from a random start, so that no class is always the one left over.
    offset = random.randint(np.maximum(sizes, 1))[groups[order]]
    first = random.randint(2, size=len(sizes))[groups[order]]
    before, after = ((p * taken + offset) // size for p in (position, position + 1))
    splits = np.zeros(len(groups), np.int64)
    splits[order] = np.where(after > before, 1 + (before + first * (taken > 1)) % held_out_splits, 0)
    return splits
