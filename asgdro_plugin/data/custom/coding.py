"""A training table's labels, groups and given splits, checked and numbered."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.custom.binding import Bound, combinations_of
from asgdro_plugin.data.custom.roles import PLACEHOLDERS, Combination, settled, split_of
from asgdro_plugin.data.grouped import NO_LABEL, Coded, Codes
from asgdro_plugin.data.names import TEST, in_order
from asgdro_plugin.data.readers.cells import text_of
from asgdro_plugin.data.schema import NUMBER
from asgdro_plugin.data.small_groups import classes_of_groups
from asgdro_plugin.data.spec import DataRequest, Loading, TableGroups
from asgdro_plugin.errors import UserError

Key = tuple[str, ...]


class Coding(NamedTuple):
    classes: Coded
    """-1 for an example without a label. Where labels are numbers, all others are 0, and there is no name."""
    amounts: NDArray[np.float64] | None
    """Where labels are numbers."""
    groups: Coded
    domain_of_group: tuple[int, ...]
    given_splits: Codes | None
    remarks: list[str]
    class_of_group: tuple[int, ...] | None
    """As in ``Task``."""

    @property
    def labels(self) -> NDArray[Any]:
        return self.classes.codes if self.amounts is None else self.amounts


def coded(bound: Bound, request: DataRequest) -> Coding:
    """Rows have few distinct combinations of these cells, so each is checked once."""
    table, schema = bound.table, bound.schema
    amounts = _amounts(bound) if schema.target == NUMBER else None
    labels = bound.classes if amounts is None else Coded(np.isnan(amounts).astype(np.int64), [NUMBER, ""])
    parts, splits = bound.group_parts, bound.splits or Coded(np.zeros(table.size, np.int64), [""])
    most = Loading.of(request.hparams).max_groups
    if parts and len(combinations_of(parts)[1]) > most:
        raise UserError(f"{table.path} has more than {most:,} groups. Raise the hyperparameter max_groups.")
    rows, firsts = combinations_of([labels, splits, *parts])
    cells = (Coded(part.codes[firsts], part.names).spelt_out() for part in (labels, splits, *parts))
    written = [
        Combination(row, label, tuple(group), split)
        for row, label, split, *group in zip(firsts.tolist(), *cells, strict=True)
    ]
    meant, remarks = settled(table, schema, written, request)

    order = sorted if bound.literal_names else _in_order
    classes, class_codes = _numbered([(each.label,) if each.label else None for each in meant], rows, order)
    if amounts is None and len(classes) < 2:
        raise UserError(f"{table.path} has {len(rows)} examples of {len(classes)} class(es). It needs two.")
    if amounts is not None and len(np.unique(amounts[class_codes >= 0])) < 2:
        raise UserError(f"{table.path} has {len(rows)} examples, and no two labels differ. Correct them.")
    known = [each.group if each.label and all(each.group or [""]) else None for each in meant]
    keys, group_codes = _numbered(known, rows, order)
    is_label = [title == bound.label_title for title in schema.groups]
    attributes = [tuple(value for value, skip in zip(key, is_label, strict=True) if not skip) for key in keys]
    pools_by_class = bool(keys) and amounts is None and TableGroups.of(request.hparams).min_group_size > 1
    return Coding(
        Coded(class_codes, [name for (name,) in classes] if amounts is None else []),
        amounts,
        Coded(group_codes, list(map(bound.group_name, keys))),
        _domains(attributes, group_codes, class_codes if amounts is None else None),
        np.array([split_of(each.split) for each in meant])[rows] if schema.split else None,
        remarks,
        classes_of_groups(group_codes, class_codes, len(keys)) if pools_by_class else None,
    )


def _amounts(bound: Bound) -> NDArray[np.float64]:
    """A number such as -999 stands for no label where only test rows have it."""
    amounts, splits = bound.amounts.copy(), bound.splits
    if splits is not None:
        is_test = np.array([split_of(name) == TEST for name in splits.names], bool)[splits.codes]
        for value in np.setdiff1d(amounts[is_test & (amounts % 1 == 0)], amounts[~is_test]).tolist():
            if text_of(value) in PLACEHOLDERS and (amounts == value).sum() > is_test.sum() / 10:
                amounts[amounts == value] = np.nan
    return amounts


def _in_order(keys: set[Key]) -> list[Key]:
    ranks = [{name: i for i, name in enumerate(in_order(set(names)))} for names in zip(*keys, strict=True)]
    return sorted(keys, key=lambda key: [rank[name] for rank, name in zip(ranks, key, strict=True)])


def _numbered(
    values: Sequence[Key | None], rows: Codes, order: Callable[[Any], list[Key]] = sorted
) -> tuple[list[Key], Codes]:
    """The distinct values in order, and each row's place among them. None has no place."""
    distinct = order(set(values) - {None})
    number_of: dict[Key | None, int] = {value: number for number, value in enumerate(distinct)}
    return distinct, np.array([number_of.get(value, NO_LABEL) for value in values], np.int64)[rows]


def _domains(attributes: Sequence[Key], groups: Codes, classes: Codes | None) -> tuple[int, ...]:
    """Each group less its class. Where that still gives the class away, all groups are one domain."""
    distinct, domains = _numbered(attributes, np.arange(len(attributes)))
    if classes is not None:
        pairs = np.unique(domains[groups[groups >= 0]] * (classes.max() + 1) + classes[groups >= 0])
        if len(pairs) <= len(distinct):
            return (0,) * len(attributes)
    return tuple(domains.tolist())
