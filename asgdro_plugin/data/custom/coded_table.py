"""A table to train on: described, bound, coded and split. It needs no torch."""

import csv
import io
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asgdro_plugin.data.copies import NATURAL, first_copies, with_entities
from asgdro_plugin.data.custom.binding import Bound, bind
from asgdro_plugin.data.custom.coding import Coding, coded
from asgdro_plugin.data.custom.describing import schema_for
from asgdro_plugin.data.custom.feature_columns import TO_USE_IT, without_suspects
from asgdro_plugin.data.custom.folders import opened
from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import NO_LABEL, Coded, Codes
from asgdro_plugin.data.inputs.features import Features
from asgdro_plugin.data.inputs.kinds import kind_in
from asgdro_plugin.data.names import TRAIN, VAL
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import ARRAY, CATEGORY, DATE, NUMBER, Schema
from asgdro_plugin.data.small_groups import LEAST_TO_SCORE
from asgdro_plugin.data.spec import DataRequest, Naming
from asgdro_plugin.data.splitting import SHARE_PER_HELD_OUT_SPLIT, Strata, completed
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.errors import UserError, some_of

BANDS_OF_A_NUMBER = 20


@dataclass(frozen=True)
class CodedTable:
    bound: Bound
    coding: Coding
    schema: Schema
    """With all but the encoding."""
    summary: DataSummary
    unit_sizes: Codes | None
    """Where a drawn split kept examples together, how many each is with."""

    def split_as_csv(self) -> str | None:
        """None where the data supplied all of it."""
        if self.summary.splits is self.coding.given_splits:
            return None
        text, place = io.StringIO(), self.bound.table.place
        places = map(place or int, self.bound.table.body.lines.tolist())
        rows = zip(places, Coded(self.summary.splits, SPLITS).spelt_out(), strict=True)
        csv.writer(text, lineterminator="\n").writerows([("example" if place else "line", "split"), *rows])
        return text.getvalue()


def read_coded_table(path: Path, request: DataRequest, in_memory: Table | None = None) -> CodedTable:
    table = in_memory or opened(path, request)
    assert isinstance(table, Table)
    bound, coding = _bound_and_coded(table, request)
    keys = bound.kind.keys_unless_natural(
        bound.inputs, request.file_digests if bound.first_missing is None else None
    )
    given, groups = coding.given_splits, coding.groups.codes
    is_by_group = bool((groups[coding.classes.codes >= 0] >= 0).all())
    units = first_copies(keys) if bound.schema.keeps_copies_together else np.arange(table.size)
    if bound.entities is not None:
        _check_entities(bound, bound.entities, given)
    if given is not None:  # Only training rows may be drawn from, so no chain may lead through others.
        units = first_copies(np.where(given == TRAIN, units + 1, 0).astype(np.uint64))
    units = units if bound.entities is None else with_entities(units, bound.entities.codes)
    bands = coding.classes.codes if coding.amounts is None else _bands(coding.amounts)
    if coding.class_of_group and is_by_group:  # Each would give a row to val and to test, far over its share.
        is_small = np.bincount(groups + 1)[groups + 1] < LEAST_TO_SCORE
        sharing = np.bincount(coding.class_of_group)[coding.classes.codes] > 1
        groups = np.where(is_small & sharing, groups.max() + 1 + coding.classes.codes, groups)
    strata = Strata(groups if is_by_group else coding.classes.codes, bands, units)
    splits = completed(table.path, given, strata, request.trial_seed)

    sizes = np.bincount(units)[units]
    unit_sizes = sizes if splits is not given and sizes.max() > 1 else None
    schema = replace(bound.schema, class_names=coding.classes.names, group_names=coding.groups.names)
    reading = [*_in_words(bound), *coding.remarks]
    if splits is not given:
        reading += _how_drawn(
            bound, "group" if is_by_group else "class", unit_sizes, has_given=given is not None
        )
    if natural := int((keys == NATURAL).sum()):
        reading.append(f"{natural:,} examples have inputs that repeat naturally, and so count as no copies.")
    if unlabelled := int((coding.classes.codes == NO_LABEL).sum()):
        reading.append(f"{unlabelled:,} test examples have no label, so they get predictions and no score.")
    summary = DataSummary(
        schema.class_names,
        schema.group_names,
        SPLITS,
        coding.labels,
        coding.groups.codes,
        splits,
        bound.inputs,
        keys=keys,
        where=table.where,
        held=table.held,
        schema=schema,
        reading=reading,
    )
    return CodedTable(bound, coding, schema, summary, unit_sizes)


def _bound_and_coded(table: Table, request: DataRequest) -> tuple[Bound, Coding]:
    kind = kind_in(table, request.columns).of(request.hparams)
    is_literal = Naming.of(request.hparams).literal_names
    bound = bind(table, schema_for(table, kind, request), kind, literal_names=is_literal)
    for title in bound.schema.of_type("path", "text"):
        if (row := table.texts(title).first_with("")) is not None:
            raise table.empty_cell(row, title)
    coding = coded(bound, request)
    if request.schema or not isinstance(bound.inputs, Features) or bound.schema.of_type(ARRAY):
        return bound, coding
    schema = without_suspects(bound.schema, table, request.columns, bound.inputs, coding.labels)
    if schema.inputs != bound.schema.inputs:
        bound = bind(table, schema, kind, literal_names=is_literal)
    return bound, coding


def _check_entities(bound: Bound, entities: Coded, given: Codes | None) -> None:
    table, title = bound.table, str(bound.schema.entity)
    if (row := entities.first_with("")) is not None:
        raise table.empty_cell(row, title)
    if given is None:
        return
    firsts = first_copies(entities.codes.astype(np.uint64) + 1)
    for row in np.flatnonzero(given != given[firsts])[:1].tolist():
        raise UserError(
            f"{table.where(row)} puts the {title} {entities.names[entities.codes[row]]!r} in "
            f"{SPLITS[given[row]]}, but {table.where(firsts[row])} in {SPLITS[given[firsts[row]]]}. "
            "Keep each in one split, or drop the splits to have them drawn."
        )


def _bands(amounts: np.ndarray) -> Codes:
    """Numbers as equally common bands, over which a split is spread as it is over classes."""
    edges = np.nanquantile(amounts, np.linspace(0, 1, BANDS_OF_A_NUMBER + 1)[1:-1], method="lower")
    return np.searchsorted(edges, amounts)


def _in_words(bound: Bound) -> list[str]:
    table, schema = bound.table, bound.schema
    if table.is_grouped_by_class and list(schema.groups) == [bound.label_title]:
        return [f"Read {table.path} as {table.reading}. With no other group, the classes are the groups."]
    parts = {
        "inputs": list(schema.inputs),
        "numbers to predict" if schema.target == NUMBER else "classes": schema.labels,
        "groups": schema.groups,
        "splits": [schema.split] if schema.split else [],
    }
    named = (f"{part} from {some_of(titles)}" for part, titles in parts.items() if titles)
    sentences = [f"Read {table.path} as {table.reading}, with {', '.join(named)}."]
    types = {"Numbers": NUMBER, "Dates": DATE, "Categories": CATEGORY}
    if by_type := [f"{word}: {some_of(own)}." for word, t in types.items() if (own := schema.of_type(t))]:
        sentences.append(" ".join(by_type))
    if ids := [title for title, why in (schema.left_out or {}).items() if why.endswith(TO_USE_IT)]:
        sentences.append(f"Left out as an id or a saved index: {some_of(ids)}. {TO_USE_IT}")
    return sentences


def _how_drawn(bound: Bound, stratum: str, unit_sizes: Codes | None, *, has_given: bool) -> list[str]:
    lacking, drawn = (f"{SPLITS[VAL]} rows", "val") if has_given else ("splits", "val and to test")
    share = f"{SHARE_PER_HELD_OUT_SPLIT:.0%} of each training {stratum}"
    sentences = [f"It has no {lacking}, so the trial draws {share} to go to {drawn}."]
    if unit_sizes is not None:
        together = f"Each {bound.schema.entity} stays" if bound.schema.entity else "Copies stay"
        sentences.append(
            f"{together} in one split, which ties {(unit_sizes > 1).sum():,} examples to others."
        )
    return sentences
