"""MultiNLI (Williams et al.) with the negation groups, split and BERT token ids of Sagawa et al."""

import csv
import pickle
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData, Rows, Sources
from asgdro_plugin.data.inputs.texts import TOKENISED_PAIRS
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.benchmarks.specs import MULTINLI_FEATURES, MULTINLI_METADATA, locate
from asgdro_plugin.errors import UserError, first_line

CLASSES = ("contradiction", "entailment", "neutral")
FIELDS = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}


class _Features:
    """A stand-in that takes the attributes of a pickled example."""


class _OnlyFeatures(pickle.Unpickler):
    """An unpickler that allows only the examples' class, which no library has any more."""

    def find_class(self, module: str, name: str) -> Any:
        if name != "InputFeatures":
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return _Features


_PICKLE = SimpleNamespace(
    __name__="features", Unpickler=_OnlyFeatures, load=lambda file, **_: _OnlyFeatures(file).load()
)


@dataclass(frozen=True)
class _Tokens:
    columns: dict[str, Tensor]

    def load(self, rows: Rows) -> dict[str, Tensor]:
        longest = int(self.columns["attention_mask"][rows].sum(1).max())
        return {name: column[rows, :longest].long() for name, column in self.columns.items()}


def _read_features(path: Path) -> dict[str, Tensor]:
    try:
        examples = torch.load(path, pickle_module=_PICKLE, weights_only=False)
        fields = {**FIELDS, "label": "label_id"}
        return {
            name: torch.from_numpy(np.array([vars(e)[field] for e in examples], np.int32))
            for name, field in fields.items()
        }
    except Exception as error:  # Damage shows as any of several errors.
        raise UserError(f"Cannot read {path} ({first_line(error)}). Unpack the features again.") from error


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    root = locate(spec, request.data_dir)
    try:
        with (root / MULTINLI_METADATA).open(encoding="utf-8-sig", newline="") as file:
            columns = ("gold_label", "sentence2_has_negation", "split")
            rows = [[int(row[column]) for column in columns] for row in csv.DictReader(file)]
        classes, negated, split_of = torch.tensor(rows).T
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"Cannot read {root / MULTINLI_METADATA} ({error!r}). Restore it.") from None
    parts = [_read_features(root / name) for name in MULTINLI_FEATURES]
    tokens = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    if tokens.pop("label").tolist() != classes.tolist():
        raise UserError(f"The features in {root} do not match its {MULTINLI_METADATA}. Restore both.")
    sources = Sources(_Tokens(tokens), _Tokens(tokens), (), TOKENISED_PAIRS)
    names = [f"{name}, {negation}" for name in CLASSES for negation in ("no negation", "negation")]
    groups = 2 * classes + negated
    return with_fixed_splits(sources, classes, groups, split_of, CLASSES, names, domain_of_group=(0, 1) * 3)
