"""What a table's labels, groups and splits mean, where only the whole table can tell."""

from collections.abc import Sequence
from typing import NamedTuple

from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.names import SPLIT_OF, TEST, TRAIN, VAL, whole_number
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.data.spec import DataRequest
from asgdro_plugin.errors import UserError, warn_once

_NUMBERED = {"0": TRAIN, "1": VAL, "2": TEST}
PLACEHOLDERS = {"", "-1", "-100", "-999", "?", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
PLACEHOLDERS |= {"unknown", "unlabelled", "unlabeled", "hidden", "images"}


class Combination(NamedTuple):
    line: int
    """Of the first row that has these cells."""
    label: str
    group: tuple[str, ...]
    split: str


def split_of(cell: str) -> int | None:
    return SPLIT_OF.get(cell, _NUMBERED.get(cell))


def settled(
    table: Table, written: list[Combination], grouping: Sequence[int], request: DataRequest
) -> tuple[list[Combination], list[str]]:
    """With an empty label where a row has none, and sentences on what was decided."""
    remarks = _numbered_splits(table, written)
    meant, merged = _whole_numbers(written)
    hidden = _placeholders(meant)
    if request.as_released:
        if merged or hidden:
            warn_once(
                f"This run began with {some_of(sorted(hidden) or merged)} as names of their own, and keeps "
                "them, so its scores are wrong. Train it again in a new folder."
            )
        meant, merged, hidden = written, [], set()
    for each in meant:
        if each.label in hidden and split_of(each.split) == VAL:
            raise UserError(
                f"{table.where(each.line)} has the label {each.label!r}, which training lacks. Validation "
                "needs labels: move such rows to test, where they get predictions and no score."
            )
    labelled = [each for each in meant if each.label and each.label not in hidden]
    _check_groups(table, labelled, grouping, request)
    remarks += [f"These are read as whole numbers: {some_of(merged)}."] * bool(merged)
    return [each._replace(label="") if each.label in hidden else each for each in meant], remarks


def _check_groups(
    table: Table, rows: Sequence[Combination], grouping: Sequence[int], request: DataRequest
) -> None:
    """Where groups are inferred, training needs none, and any other split has all or none."""
    grouped = {split_of(each.split) for each in rows if all(each.group)}
    for each in (each for each in rows if "" in each.group):
        split, error = split_of(each.split), table.empty_cell(each.line, grouping[each.group.index("")])
        if not request.infers_groups:
            offer = """ Or have the groups found, with --hparams '{"infer_groups": true}'."""
            raise UserError(f"{error}{offer * (split not in grouped)}")
        if split != TRAIN and split in grouped:
            raise UserError(f"{error} Groups may be lacking only in whole splits, or in the split train.")


def _numbered_splits(table: Table, written: Sequence[Combination]) -> list[str]:
    numbered, cells = [each for each in written if each.split in _NUMBERED], {each.split for each in written}
    if numbered and cells != _NUMBERED.keys():  # 1 means train in CUB's table, and val in CelebA's.
        raise UserError(
            f"{table.where(numbered[0].line)} has the split {numbered[0].split!r}. Numbers are read only as "
            f"all of 0, 1 and 2, and the table has {some_of(sorted(cells))}. Write train, val or test."
        )
    return ["The splits 0, 1 and 2 are train, validation and test."] * bool(numbered)


def _whole_numbers(written: Sequence[Combination]) -> tuple[list[Combination], list[str]]:
    """In a column that has both 1 and 1.0, as after a join."""
    columns, merged = [], []
    for cells in zip(*((each.label, *each.group) for each in written), strict=True):
        whole = {cell: whole_number(cell) for cell in cells}
        has_twins = len(set(whole.values())) < len(whole)
        merged += [cell for cell in sorted(whole) if has_twins and whole[cell] != cell and cell not in merged]
        columns.append([whole[cell] for cell in cells] if has_twins else cells)
    rows = zip(written, zip(*columns, strict=True), strict=True)
    return [each._replace(label=cells[0], group=cells[1:]) for each, cells in rows], merged


def _placeholders(combinations: Sequence[Combination]) -> set[str]:
    """Labels that are usual for none, and that training lacks."""
    trained = {each.label for each in combinations if split_of(each.split) not in (VAL, TEST)}
    others = {each.label for each in combinations} - trained
    return {label for label in others if whole_number(label).casefold() in PLACEHOLDERS}
