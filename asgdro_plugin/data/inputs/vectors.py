"""Vectors: a table's columns of numbers and categories, or an array of features."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.config.distributions import fixed
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.copies import FileDigests, Keys, first_copies
from asgdro_plugin.data.grouped import VECTORS, Rows, Source, Sources, Task
from asgdro_plugin.data.inputs.encoding import Encoded, Encoding
from asgdro_plugin.data.inputs.features import Features, Matrix
from asgdro_plugin.data.inputs.head_defaults import rate_near
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.suspects import copies_of_label, ids_in, reason_in_title
from asgdro_plugin.data.readers import arrays
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import ARRAY, DATE, Schema
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.errors import UserError, some_of, warn_once


class Vectors(InputKind):
    max_features: PositiveInt = hparam(20_000, "The limit on a vector's length", affects_results=False)
    max_gigabytes: PositiveFloat = hparam(8, "The limit on an unpacked `.npz`", affects_results=False)

    name = "vectors"
    column, flag = "row", "feature_columns"
    preprocessings = (VECTORS,)
    table_defaults = {
        **fixed(backbone="mlp", optimizer="adamw", weight_decay=0.01, scheduler="cosine", warmup_steps=10),
        **fixed(batch_size=128, epochs=10),
        **rate_near(1e-3),
    }
    table_min_steps = 300

    @classmethod
    def is_in(cls, table: Table) -> bool:
        return arrays.is_archive(table.path)

    def read(self, table: Table, schema: Schema) -> Features:
        if not (arrays.is_archive(table.path) or schema.of_type(ARRAY)):
            return Features.read(table, schema)
        if not arrays.is_archive(table.path):
            raise UserError(f"This run takes an array of features, and {table.path} is no .npz. Give one.")
        arrays.check_size(table.path, self.max_gigabytes)
        return _of_array(arrays.features_in(table.path, _array_width(schema.encoding)))

    def keys(self, inputs: Features, file_digests: FileDigests | None) -> Keys:
        return inputs.keys()

    def keys_unless_natural(self, inputs: Features, file_digests: FileDigests | None) -> Keys:
        return inputs.keys_unless_natural()

    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        features, training = summary.inputs, np.flatnonzero(summary.splits == 0)
        encoding = Encoding(**stored.encoding) if stored and stored.encoding else self.fit(features, training)
        source = encoding.apply(features)
        return Sources(source, source, (encoding.width,), VECTORS, asdict(encoding))

    def fit(self, features: Features, rows: Rows) -> Encoding:
        encoding = Encoding.fit(features, rows)
        if not 0 < encoding.width <= self.max_features:
            widest = sorted(encoding.categories, key=lambda name: -len(encoding.categories[name]))[:1]
            raise UserError(
                f"The features make {encoding.width:,} inputs, and must make 1 to {self.max_features:,}. "
                f"Choose other columns{''.join(f' than {name}' for name in widest)}, "
                "or raise the hyperparameter max_features."
            )
        return encoding

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        features: Features = summary.inputs
        assert summary.schema is not None
        assert summary.keys is not None
        by_title = filter(reason_in_title, summary.schema.inputs)
        dates = summary.schema.of_type(DATE)
        if ids := [title for title in dict.fromkeys([*by_title, *ids_in(features)]) if title not in dates]:
            yield f"Features that look like ids, from which nothing general can be learnt: {some_of(ids)}."
        scattered = [
            title
            for title, cells in features.categories.items()
            if title not in ids and (np.bincount(cells.codes) == 1).sum() > max(len(features) / 2, 10)
        ]
        if scattered:
            yield f"Features whose categories mostly occur once, and so are ignored: {some_of(scattered)}."
        if copies := copies_of_label(features, summary.labels):
            yield f"Features that copy the label, which inflates scores: {some_of(copies)}."
        yield from summary.shared_by_splits("Rows", first_copies(summary.keys).tolist(), summary.where)

    def for_prediction(self, examples: Any, task: Task) -> Source:
        if task.encoding is None:
            raise UserError("This run's vectors come from a plugin. Use asgdro_plugin.load_run on tensors.")
        if not isinstance(examples, Features):
            examples = _of_array(arrays.checked_features(examples, "The input", _array_width(task.encoding)))
        return encoded_for_prediction(Encoding(**task.encoding), examples)

    def listed_in(self, path: Path) -> list[str]:
        raise UserError(f"This run takes rows of features, and {path} is no table or .npz. Give one.")


def encoded_for_prediction(encoding: Encoding, features: Features) -> Encoded:
    encoded, unknown = encoding.apply(features), encoding.width
    for (title, known), places in zip(encoding.categories.items(), encoded.places.T, strict=True):
        if known and (places == unknown).any():
            warn_once(f"{title} has categories that training lacked. They count as none of the known ones.")
    return encoded


def _of_array(numbers: Matrix) -> Features:
    return Features(arrays.names_of(numbers.shape[1]), numbers)


def _array_width(encoding: Mapping[str, Any] | None) -> int | None:
    """How many features an array must have for a run. One of a table's columns takes none."""
    if encoding is None:
        return None
    if encoding["categories"] or encoding["numbers"] != arrays.names_of(len(encoding["numbers"])):
        raise UserError("This run reads a table's columns. Pass a table, a DataFrame or a list of dicts.")
    return len(encoding["numbers"])
