"""Which of a table's columns are features, and of what type."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from asgdro_plugin.config.flags import Columns
from asgdro_plugin.data.inputs.features import Features, Matrix
from asgdro_plugin.data.inputs.suspects import AN_ID, SAVED_INDEX, copies_of_label, ids_in, reason_in_title
from asgdro_plugin.data.readers.cells import Column, is_categorical, is_time
from asgdro_plugin.data.readers.dates import holds_dates
from asgdro_plugin.data.readers.numbers import holds_numbers
from asgdro_plugin.data.readers.table import Table, folded
from asgdro_plugin.data.schema import CATEGORY, DATE, NUMBER, Schema
from asgdro_plugin.errors import UserError, some_of

TO_USE_IT = "To use it, name it in --feature_columns."


def matching(table: Table, patterns: Iterable[str], taken: Collection[str], flag: str) -> list[str]:
    """In the order of their titles, so that the table's own does not matter. Only a name can be ``taken``."""
    free = [title for title in table.titles if title and title not in taken]
    found: set[str] = set()
    for pattern in patterns:
        wanted = folded(pattern)
        matches = [] if table.title(pattern) else [t for t in free if fnmatchcase(folded(t), wanted)]
        found |= {table.required(name, f"Correct --{flag}.") for name in matches or [pattern]}
    return sorted(found, key=lambda title: (folded(title), title))


def named_features(columns: Columns) -> set[str]:
    """Those that the user spelt out, and that no pattern alone stands for."""
    return {*map(folded, (*(columns.feature_columns or ()), *(columns.category_columns or ())))}


def with_features(schema: Schema, table: Table, columns: Columns, most: int, stored: Schema | None) -> Schema:
    """``schema`` has the columns of other roles. A run that has begun keeps the features of ``stored``."""
    taken = {*schema.titles}
    categories = matching(table, columns.category_columns or (), taken, "category_columns")
    titles = matching(table, [*(columns.feature_columns or ()), *categories], taken, "feature_columns")
    if label := next((title for title in schema.labels if title in titles), None):
        raise UserError(f"--feature_columns names the label, {label}. Leave it out.")
    if stored:
        if stored.left_out is not None and not {*titles} <= {*stored.inputs, *stored.left_out}:
            raise UserError(f"{table.path} has columns that the run lacks. Choose another folder.")
        return replace(schema, inputs=stored.inputs, left_out=stored.left_out)
    named = named_features(columns)
    reasons = {title: SAVED_INDEX if title in table.index else reason_in_title(title) for title in titles}
    left_out = {t: f"{why} {TO_USE_IT}" for t, why in reasons.items() if why and folded(t) not in named}
    titles = [title for title in titles if title not in left_out]
    if len(titles) > most:
        raise UserError(
            f"{table.path} has {len(titles):,} features, over the limit of {most:,}. Choose fewer, or raise "
            "the hyperparameter max_features."
        )
    return _checked(replace(schema, inputs=typed(table, titles, {*categories}), left_out=left_out), table)


def typed(table: Table, titles: Sequence[str], categories: Collection[str] = ()) -> dict[str, str]:
    return {title: CATEGORY if title in categories else _type_of(table.column(title)) for title in titles}


def _type_of(column: Column) -> str:
    if is_categorical(column):
        return CATEGORY
    if not is_time(column) and holds_numbers(column):
        return NUMBER
    return DATE if holds_dates(column) else CATEGORY


def without_suspects(
    schema: Schema, table: Table, columns: Columns, features: Features, labels: Matrix
) -> Schema:
    """Of the features that the user did not name, ids are left out, and a copy of the label is refused."""
    named = named_features(columns)
    ids = [t for t in ids_in(features) if folded(t) not in named and schema.inputs[t] != DATE]
    if copies := [t for t in copies_of_label(features, labels) if folded(t) not in named and t not in ids]:
        raise UserError(
            f"These columns of {table.path} copy the label, so any score would be false: {some_of(copies)}. "
            "Drop them, or if new data will truly have them, name them in --feature_columns."
        )
    inputs = {title: own for title, own in schema.inputs.items() if title not in ids}
    left_out = {**(schema.left_out or {}), **dict.fromkeys(ids, f"{AN_ID} {TO_USE_IT}")}
    return _checked(replace(schema, inputs=inputs, left_out=left_out), table)


def _checked(schema: Schema, table: Table) -> Schema:
    if not schema.inputs:
        raise UserError(
            f"{table.path} has no feature but what looks like an id: {some_of(schema.left_out or ())}. "
            f"{TO_USE_IT}"
        )
    return schema
