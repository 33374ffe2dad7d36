"""Labelled examples to score a model on. Its classes are fixed, and the groups may be any."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.names import SPLIT_OF, however_saved, whole_number
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.own.manifest import group_name, tidied
from asgdro_plugin.data.own.roles import PLACEHOLDERS, split_of
from asgdro_plugin.data.own.tables import NOT_SCALAR, Table, folded
from asgdro_plugin.data.own.unlabelled import inputs_in, usual_names
from asgdro_plugin.errors import UserError, closest

log = logging.getLogger(__name__)
NO_GROUP, UNKNOWN = "(empty)", -1


class Labelled(NamedTuple):
    examples: Any
    labels: list[int | None]
    """The class's number, ``UNKNOWN`` for one that the model lacks, and None for no label."""
    groups: list[str]
    splits: list[int | None] | None
    is_grouped_as_trained: bool


def read_labelled(
    table: Table,
    kind: InputKind,
    task: Task,
    trained: Mapping[str, Any],
    *,
    columns: Columns,
    groupby: Sequence[str] | None,
    allows_unknown: bool,
) -> Labelled:
    """``trained`` holds the run's flags, which name the columns that ``columns`` and ``groupby`` do not."""

    def position(part: str) -> int | None:
        if named := getattr(columns, f"{part}_column"):
            return table.required(named, f"Correct --{part}_column.")
        return next((i for i in map(table.column, usual_names(trained, part)) if i is not None), None)

    if (label := position("label")) is None:
        label = table.required(
            usual_names(trained, "label")[0], "Name the classes' column with --label_column."
        )
    if groupby and columns.group_column:
        raise UserError("--groupby and --group_column both name the groups. Keep one.")
    as_trained = _grouping_as_trained(table, trained, label)
    asked = [
        table.required(name, "Correct --groupby.") for name in groupby or filter(None, [columns.group_column])
    ]
    grouping = sorted(set(asked or as_trained or [label]), key=lambda i: folded(table.header[i]))
    if not (asked or as_trained):
        log.warning(
            "%s lacks the run's groups, so the classes stand in. Name others with --groupby.", table.path
        )
    rows, split = list(table.rows), position("split")
    named = getattr(columns, kind.flag)
    names = [named] if isinstance(named, str) else usual_names(trained, kind.column)
    examples = table.held or inputs_in(replace(table, rows=iter(rows)), kind, names, task).examples

    def cells(column: int) -> list[str]:
        for line, row in rows:
            if row[column] == NOT_SCALAR:
                raise table.not_scalar(line, column)
        return [tidied(row[column]) for _, row in rows]

    titles, keys = [folded(table.header[i]) for i in grouping], zip(*map(cells, grouping), strict=True)
    written = [group_name(titles, [value or NO_GROUP for value in key]) for key in keys]
    known = set(task.group_names)
    spelling = {however_saved(name): name for name in [*reversed(dict.fromkeys(written)), *task.group_names]}
    return Labelled(
        examples,
        _classes(table, cells(label), [line for line, _ in rows], task, allows_unknown),
        [name if name in known else spelling[however_saved(name)] for name in written],
        None if split is None else _splits(cells(split)),
        set(grouping) == set(as_trained),
    )


def _grouping_as_trained(table: Table, trained: Mapping[str, Any], label: int) -> list[int]:
    labels = {*map(folded, usual_names(trained, "label"))}
    for names in (trained.get("groupby"), *([name] for name in usual_names(trained, "group"))):
        found = [label if folded(name) in labels else table.column(name) for name in names or ()]
        if found and None not in found:
            return [i for i in found if i is not None]
    return []


def _splits(cells: Sequence[str]) -> list[int | None]:
    """As in training, numbers count only as all of 0, 1 and 2."""
    names = [whole_number(cell.casefold()) for cell in cells]
    return list(map(split_of if set(names) == {"0", "1", "2"} else SPLIT_OF.get, names))


def _classes(
    table: Table, cells: Sequence[str], lines: Sequence[int], task: Task, allows_unknown: bool
) -> list[int | None]:
    known = {however_saved(tidied(name)): i for i, name in enumerate(task.class_names)}
    known |= {name: i for i, name in enumerate(task.class_names)}
    number_of: dict[str, int | None] = {}
    for cell in dict.fromkeys(cells):
        otherwise = None if whole_number(cell).casefold() in PLACEHOLDERS else UNKNOWN
        number_of[cell] = known.get(cell, known.get(however_saved(cell), otherwise))
    if unknown := [cell for cell, number in number_of.items() if number == UNKNOWN]:
        cause = f"The model has no class {some_of(repr(cell[:40]) for cell in unknown)}"
        if not allows_unknown:
            guess = closest(unknown[0], task.class_names)
            raise UserError(
                f"{cause}, only: {some_of(task.class_names)}. {table.where(lines[cells.index(unknown[0])])} "
                f"is the first case.{f' Did you mean {guess!r}?' * bool(guess)} Correct or drop those rows, "
                "or count them as mistakes with --allow_unknown_classes."
            )
        log.warning("%s, so those examples count as mistakes.", cause)
    return [number_of[cell] for cell in cells]
