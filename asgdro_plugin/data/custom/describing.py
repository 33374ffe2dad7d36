"""From a table and a user's flags to a ``Schema``."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from asgdro_plugin.data.custom.binding import combinations_of
from asgdro_plugin.data.custom.class_columns import LABEL, with_one_label_column
from asgdro_plugin.data.custom.feature_columns import matching, with_features
from asgdro_plugin.data.custom.roles import PLACEHOLDERS
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.names import SPLIT_OF, TRAIN, canonical, whole_number
from asgdro_plugin.data.readers import arrays
from asgdro_plugin.data.readers.cells import Column, is_categorical, is_numeric, texts_in
from asgdro_plugin.data.readers.numbers import holds_numbers, is_number
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import ARRAY, CLASS, NUMBER, Schema
from asgdro_plugin.data.spec import DataRequest, Loading, Naming, TableGroups
from asgdro_plugin.errors import UserError, some_of

MOST_NUMBERED_CLASSES = 20
CELLS_PROBED = 100
_HELD_OUT = re.compile(r"test|hold.?out|held.?out|valid", re.I)
_MARKS_A_SPLIT = re.compile(
    rf"((is|in)_?({'|'.join(SPLIT_OF)})|train(ing)?|(is_?)?hold_?out)(_?(set|data|image))?"
)
_TITLE_OF_SPLITS = re.compile(r"(data_?)?(partition|subset|set|split)")


def schema_for(table: Table, kind: InputKind, request: DataRequest) -> Schema:
    """All but what is learnt from the rows. A run that has begun keeps what it had decided."""
    columns, stored = request.columns, request.schema
    entity = columns.entity_column and table.required(columns.entity_column, "Correct --entity_column.")
    labels = _labels(table, request)
    labelled = with_one_label_column(table, labels) if len(labels) > 1 else table
    label = LABEL if len(labels) > 1 else labels[0]
    split = columns.split_column and table.required(columns.split_column, "Correct --split_column.")
    schema = replace(
        stored or Schema(),
        inputs={},
        labels=labels,
        groups=_groups(labelled, label, request),
        split=split
        or table.title("split")
        or (table.title(stored.split) if stored and stored.split else None),
        entity=entity or None,
    )
    schema = _with_inputs(schema, table, kind, request)
    if stored:
        return _by_class(schema, labelled, label, request)
    is_literal = Naming.of(request.hparams).literal_names
    schema = replace(schema, target=columns.target or (CLASS if is_literal else target_of(labelled, label)))
    if schema.target == NUMBER and (len(labels) > 1 or label in schema.groups):
        raise UserError(
            f"The label of {table.path} is taken as a number, so it can make no groups or classes. Name "
            "other groups with --groupby, or if its values are classes, give --target class."
        )
    if schema.split is None and (found := _splits_under_another_name(table, schema, request)):
        schema = _with_inputs(replace(schema, inputs={}, split=found), table, kind, request)
    schema = _by_class(schema, labelled, label, request)
    read = {*schema.titles}
    unread = {title: "No flag gives it a role." for title in table.titles if title and title not in read}
    return replace(schema, left_out=unread | dict(schema.left_out or {}))


def _labels(table: Table, request: DataRequest) -> list[str]:
    columns = request.columns
    if not columns.label_columns:
        return [table.required(columns.name_of("label"), "Name the labels' column with --label_column.")]
    if columns.label_column:
        raise UserError("--label_column and --label_columns both name the labels. Keep one.")
    others = [name for name in (*columns.landmarks, *(request.groupby or ())) if name != LABEL]
    labels = matching(
        table, columns.label_columns, {*filter(None, map(table.title, others))}, "label_columns"
    )
    if len(labels) < 2:
        raise UserError(
            f"--label_columns finds only {labels[0]}. Give one for each class, or --label_column."
        )
    return labels


def _groups(table: Table, label: str, request: DataRequest) -> list[str]:
    named = request.columns.group_column
    if request.groupby and named:
        raise UserError("--groupby and --group_column both name the groups. Keep one.")
    usual = named or (label if table.is_grouped_by_class else "group")
    if request.infers_groups and not (request.groupby or named or table.title(usual)):
        return []
    remedy = (
        "Name the groups' columns with --groupby; the label's may be one. Or have them found, with "
        """--hparams '{"infer_groups": true}'."""
    )
    return sorted({table.required(name, remedy) for name in request.groupby or [usual]}, key=folded)


def _by_class(schema: Schema, table: Table, label: str, request: DataRequest) -> Schema:
    """A model that ignores a rare class must not score well, so by default the label makes groups too."""
    is_wanted = TableGroups.of(request.hparams).groups_by_class and not request.groupby
    if not (is_wanted and schema.target == CLASS and schema.groups and table.size):
        return schema
    return replace(
        schema, groups=with_class(table, schema.groups, label, Loading.of(request.hparams).max_groups)
    )


def with_class(table: Table, groups: Sequence[str], label: str, most: float = math.inf) -> list[str]:
    """The groups' columns and the label's, unless that would make no more groups, or too many."""
    parts = [table.texts(title).renamed(canonical) for title in (*groups, label)]
    before, after = (len(combinations_of(each)[1]) for each in (parts[:-1], parts))
    return sorted([*groups, label] if before < after <= most else groups, key=folded)


def _with_inputs(schema: Schema, table: Table, kind: InputKind, request: DataRequest) -> Schema:
    columns = request.columns
    if isinstance(kind, Vectors) and not arrays.is_archive(table.path):
        return with_features(schema, table, columns, kind.max_features, request.schema)
    if columns.feature_columns or columns.category_columns:
        flag = "feature_columns" if columns.feature_columns else "category_columns"
        source = "the array features" if isinstance(kind, Vectors) else f"its column {kind.column}"
        raise UserError(f"{table.path} has its inputs in {source}. Remove --{flag}.")
    if isinstance(kind, Vectors):
        arrays.check_size(table.path, kind.max_gigabytes)
        title = table.required(arrays.FEATURES, "Save one with a row for each example.")
        return replace(schema, inputs={title: ARRAY})
    name = getattr(columns, kind.flag) or kind.column
    title = table.required(name, f"Name the inputs' column with --{kind.flag}.")
    return replace(schema, inputs={title: kind.column})


def target_of(table: Table, label: str) -> str:
    column = table.column(label)
    if table.has_classes or is_categorical(column) or not holds_numbers(column):
        return CLASS
    for cells in (column[:CELLS_PROBED], column):  # A measurement has too many values to list for nothing.
        names = {whole_number(name) for name in texts_in(cells).names}
        names = {name for name in names if name.casefold() not in PLACEHOLDERS}
        whole = {int(name) for name in names if re.fullmatch(r"[+-]?\d+", name)}
        if sum(map(is_number, names)) > sum(bool(re.fullmatch(r"[+-]?\d+", name)) for name in names):
            return NUMBER
    is_unbroken = bool(whole) and min(whole) in (0, 1) and max(whole) - min(whole) + 1 == len(whole)
    if len(names) > MOST_NUMBERED_CLASSES and not is_unbroken:
        raise UserError(
            f"The column {label} of {table.path} has {len(names):,} different numbers, which may be amounts "
            "or the names of classes. Say which, with --target number or --target class."
        )
    return CLASS


def _splits_under_another_name(table: Table, schema: Schema, request: DataRequest) -> str | None:
    """The one column that holds splits, unless a flag gives it another role."""
    named = (*(request.columns.feature_columns or ()), *(request.columns.category_columns or ()))
    has_role = {*map(folded, [*schema.labels, *schema.groups, schema.entity or "", *named])}
    columns = zip(table.titles, table.body.columns, strict=True)
    free = {title: column for title, column in columns if folded(title) not in has_role}
    found = [title for title, column in free.items() if title and _holds_splits(title, column)]
    if len(found) > 1:
        raise UserError(f"{table.path} has splits in {some_of(found)}. Choose one with --split_column.")
    if not found and (marks := [title for title in free if _marks_a_split(title, free[title])]):
        raise UserError(
            f"The column {marks[0]} of {table.path} seems to mark a split. Write train, val or test in it, "
            "and name it with --split_column. Or drop it, or name it in --feature_columns."
        )
    return next(iter(found), None)


def _marks_a_split(title: str, column: Column) -> bool:
    return bool(_MARKS_A_SPLIT.fullmatch(folded(title))) and len(texts_in(column).names) <= 2


def _holds_splits(title: str, column: Column) -> bool:
    if _TITLE_OF_SPLITS.fullmatch(folded(title)) and {*texts_in(column).names} == {"0", "1", "2"}:
        return True
    if is_numeric(column):
        return False
    probed = column.take(list(range(0, len(column), max(1, len(column) // 5)))) if len(column) else column
    if not any(name.casefold() in SPLIT_OF or _HELD_OUT.search(name) for name in texts_in(probed).names):
        return False
    names = [name.casefold() for name in texts_in(column).names]
    others = [name for name in names if SPLIT_OF.get(name) != TRAIN]
    held_out = [name for name in others if name in SPLIT_OF or _HELD_OUT.search(name)]
    return bool(held_out) and len(others) < len(names) and 2 * len(held_out) >= len(others) - 1
