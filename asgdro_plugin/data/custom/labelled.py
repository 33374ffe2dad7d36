"""Labelled examples to score a model on. Its classes are fixed, and the groups may be any."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.config.flags import Columns
from asgdro_plugin.data.custom.binding import Bound, bind, combinations_of
from asgdro_plugin.data.custom.class_columns import LABEL, with_one_label_column
from asgdro_plugin.data.custom.describing import with_class
from asgdro_plugin.data.custom.feature_columns import matching
from asgdro_plugin.data.custom.roles import PLACEHOLDERS, split_of
from asgdro_plugin.data.custom.unlabelled import with_inputs_of
from asgdro_plugin.data.grouped import NO_LABEL, Coded, Codes
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.names import SPLIT_OF, however_saved
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import NUMBER, Schema
from asgdro_plugin.errors import UserError, closest, composed, some_of

log = logging.getLogger(__name__)
NO_GROUP, UNKNOWN, NO_SPLIT = "(empty)", -2, -1


class Labelled(NamedTuple):
    bound: Bound
    labels: NDArray[Any]
    """Numbers, or else the class's number, with ``UNKNOWN`` for one that the model lacks."""
    has_label: NDArray[np.bool_]
    groups: Coded
    attributes: Coded | None
    """The groups less their class, where that leaves any."""
    splits: Codes
    is_grouped_as_trained: bool


def read_labelled(
    table: Table,
    kind: InputKind,
    trained: Schema,
    *,
    columns: Columns,
    groupby: Sequence[str] | None,
    by_class: bool,
    allows_unknown: bool,
) -> Labelled:
    """The run's schema names the columns that ``columns`` and ``groupby`` do not.

    With ``by_class``, a group is a class within a value of the group column, unless ``groupby`` is given.
    """
    labels = labels_in(table, trained, columns)
    label = LABEL if len(labels) > 1 else labels[0]
    labelled = with_one_label_column(table, labels) if len(labels) > 1 else table
    if groupby and columns.group_column:
        raise UserError("--groupby and --group_column both name the groups. Keep one.")
    as_trained = _grouping_as_trained(labelled, trained, label)
    names = groupby or filter(None, [columns.group_column])
    asked = [labelled.required(name, "Correct --groupby.") for name in names]
    groups = sorted(set(asked or as_trained or [label]), key=folded)
    has_own_groups = (
        not asked and {*map(folded, groups)} == {*map(folded, trained.groups)} and trained.group_names
    )
    if by_class and not (groupby or has_own_groups) and trained.target != NUMBER and table.size:
        groups = with_class(labelled, groups, label)
    if not (asked or as_trained):
        if trained.target == NUMBER:
            raise UserError(f"{table.path} has no column of groups. Name one with --groupby.")
        log.warning(
            "%s lacks the groups' columns, so the classes stand in. Name others with --groupby.", table.path
        )
    split = columns.split_column and table.required(columns.split_column, "Correct --split_column.")
    named = getattr(columns, kind.flag)
    schema = replace(
        with_inputs_of(table, trained, kind, named),
        labels=labels,
        class_names=list(map(composed, trained.class_names)),
        groups=groups,
        split=split or table.title(trained.split or "split") or table.title("split"),
        entity=trained.entity and table.title(trained.entity),
    )
    bound = bind(table, schema, table.held.kind.of({}) if table.held else kind)
    bound.check_files_exist()
    values = bound.amounts if schema.target == NUMBER else _classes(bound, allows_unknown)
    has_label = ~np.isnan(values) if schema.target == NUMBER else values != NO_LABEL
    others = [title for title in groups if title != label]
    attributes = _groups(replace(bound, schema=replace(schema, groups=others))) if others else None
    is_as_trained = {*groups} == {*as_trained}
    return Labelled(bound, values, has_label, _groups(bound), attributes, _splits(bound), is_as_trained)


def labels_in(table: Table, trained: Schema, columns: Columns) -> list[str]:
    if columns.label_columns:
        return matching(table, columns.label_columns, {*trained.inputs, *trained.groups}, "label_columns")
    if columns.label_column:
        return [table.required(columns.label_column, "Correct --label_column.")]
    names = trained.labels if all(map(table.title, trained.labels)) or not table.title(LABEL) else [LABEL]
    return [table.required(name, "Name the labels' column with --label_column.") for name in names]


def _grouping_as_trained(table: Table, trained: Schema, label: str) -> list[str]:
    labels = {*map(folded, trained.labels), LABEL}
    for names in (trained.groups, ["group"]):
        found = [label if folded(name) in labels else table.title(name) for name in names]
        if found and all(found):
            return list(filter(None, found))
    return []


def _groups(bound: Bound) -> Coded:
    codes, firsts = combinations_of(bound.group_parts)
    cells = (Coded(part.codes[firsts], part.names).spelt_out() for part in bound.group_parts)
    names = [bound.group_name(tuple(value or NO_GROUP for value in key)) for key in zip(*cells, strict=True)]
    known = {however_saved(name): name for name in bound.schema.group_names}
    known |= {name: name for name in bound.schema.group_names}
    return Coded(codes, names).renamed(lambda name: known.get(name) or known.get(however_saved(name), name))


def _splits(bound: Bound) -> Codes:
    """As in training, numbers count only as all of 0, 1 and 2."""
    if bound.splits is None:
        return np.full(bound.table.size, NO_SPLIT)
    codes, names = bound.splits
    numbers = map(split_of if set(names) == {"0", "1", "2"} else SPLIT_OF.get, names)
    splits: Codes = np.array([NO_SPLIT if number is None else number for number in numbers], np.int64)[codes]
    return splits


def _classes(bound: Bound, allows_unknown: bool) -> Codes:
    cells, known = bound.classes, bound.schema.class_names
    number_of = {name: number for number, name in enumerate(known)}
    numbers = [
        number_of.get(name, NO_LABEL if name.casefold() in PLACEHOLDERS else UNKNOWN) for name in cells.names
    ]
    if unknown := [name for name, number in zip(cells.names, numbers, strict=True) if number == UNKNOWN]:
        cause = f"The model has no class {some_of(repr(name[:40]) for name in unknown)}"
        if not allows_unknown:
            guess = closest(unknown[0], known)
            raise UserError(
                f"{cause}, only: {some_of(known)}. {bound.table.where(cells.first_with(unknown[0]) or 0)} "
                f"is the first case.{f' Did you mean {guess!r}?' * bool(guess)} Correct or drop those rows, "
                "or count them as mistakes with --allow_unknown_classes."
            )
        log.warning("%s, so those examples count as mistakes.", cause)
    classes: Codes = np.array(numbers, np.int64)[cells.codes]
    return classes
