"""What a table's labels, groups and splits mean, where only the whole table can tell."""

from collections.abc import Sequence
from typing import NamedTuple

from asgdro_plugin.data.names import SPLIT_OF, TEST, TRAIN, VAL, canonical, whole_number
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.spec import DataRequest, Naming
from asgdro_plugin.errors import UserError, some_of, warn_once
from asgdro_plugin.grouping import grouped

_NUMBERED = {"0": TRAIN, "1": VAL, "2": TEST}
PLACEHOLDERS = {"", "-1", "-100", "-999", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
PLACEHOLDERS |= {"unknown", "unlabelled", "unlabeled", "hidden", "images"}


class Combination(NamedTuple):
    row: int
    """The first that has these cells."""
    label: str
    group: tuple[str, ...]
    split: str


def split_of(cell: str) -> int | None:
    return SPLIT_OF.get(cell, _NUMBERED.get(cell))


def settled(
    table: Table, schema: Schema, written: list[Combination], request: DataRequest
) -> tuple[list[Combination], list[str]]:
    """With an empty label where a row has none, and sentences on what was decided."""
    for each in written:
        _check_cells(table, schema, each)
    remarks, hidden = _numbered_splits(table, written), _placeholders(written)
    if Naming.of(request.hparams).literal_names:
        _warn_of_literal_names(written, hidden)
        hidden = set()
    elif request.schema is None:
        _check_letter_case(table, [each for each in written if each.label not in hidden])
    for each in written:
        if each.label in hidden and split_of(each.split) == VAL:
            raise UserError(
                f"{table.where(each.row)} has the label {each.label!r}, which training lacks. Validation "
                "needs labels: move such rows to test, where they get predictions and no score."
            )
    labelled = [each for each in written if each.label and each.label not in hidden]
    _check_groups(table, labelled, schema.groups, request)
    return [each._replace(label="") if each.label in hidden else each for each in written], remarks


def _check_cells(table: Table, schema: Schema, cells: Combination) -> None:
    if schema.split and not cells.split:
        raise table.empty_cell(cells.row, schema.split)
    if not cells.label and split_of(cells.split) != TEST:
        raise table.empty_cell(cells.row, schema.labels[0] if len(schema.labels) == 1 else "class with a 1")
    if schema.split and split_of(cells.split) is None:
        raise UserError(f"{table.where(cells.row)} has the split {cells.split!r}. Write train, val or test.")


def _check_letter_case(table: Table, written: Sequence[Combination]) -> None:
    spellings = grouped(dict.fromkeys(each.label for each in written), str.casefold).values()
    if twins := [same for same in spellings if len(same) > 1]:
        row = next(each.row for each in written if each.label == twins[0][1])
        raise UserError(
            f"Some labels differ only in letter case: {some_of(' and '.join(map(repr, t)) for t in twins)}. "
            f"{table.where(row)} is a case. Spell them alike, or keep them apart with "
            """--hparams '{"literal_names": true}'."""
        )


def _warn_of_literal_names(written: Sequence[Combination], hidden: set[str]) -> None:
    columns = zip(*((each.label, *each.group) for each in written), strict=True)
    alike = (same for cells in columns for same in grouped(sorted({*cells}), canonical).values())
    if odd := sorted(hidden) or [name for same in alike if len(same) > 1 for name in same]:
        warn_once(
            f"With literal_names, {some_of(odd)} count as names of their own. If they are none, the scores "
            "are wrong: train without it, in a new folder."
        )


def _check_groups(
    table: Table, rows: Sequence[Combination], titles: Sequence[str], request: DataRequest
) -> None:
    """Where groups are inferred, training needs none, and any other split has all or none."""
    with_groups = {split_of(each.split) for each in rows if all(each.group)}
    for each in (each for each in rows if "" in each.group):
        split, error = split_of(each.split), table.empty_cell(each.row, titles[each.group.index("")])
        if not request.infers_groups:
            offer = """ Or have the groups found, with --hparams '{"infer_groups": true}'."""
            raise UserError(f"{error}{offer * (split not in with_groups)}")
        if split != TRAIN and split in with_groups:
            raise UserError(f"{error} Groups may be lacking only in whole splits, or in the split train.")


def _numbered_splits(table: Table, written: Sequence[Combination]) -> list[str]:
    numbered, cells = [each for each in written if each.split in _NUMBERED], {each.split for each in written}
    if numbered and cells != _NUMBERED.keys():  # 1 means train in CUB's table, and val in CelebA's.
        raise UserError(
            f"{table.where(numbered[0].row)} has the split {numbered[0].split!r}. Numbers are read only as "
            f"all of 0, 1 and 2, and the table has {some_of(sorted(cells))}. Write train, val or test."
        )
    return ["The splits 0, 1 and 2 are train, validation and test."] * bool(numbered)


def _placeholders(combinations: Sequence[Combination]) -> set[str]:
    """Labels that are usual for none, and that training lacks."""
    trained = {each.label for each in combinations if split_of(each.split) not in (VAL, TEST)}
    others = {each.label for each in combinations} - trained
    return {label for label in others if whole_number(label).casefold() in PLACEHOLDERS}
