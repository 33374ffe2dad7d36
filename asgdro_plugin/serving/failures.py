"""Finding the groups on which a model fails, among a table's other columns.

A shallow tree is fitted to the mistakes on half of the rows, and its leaves are scored on the other half.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asgdro_plugin.data.custom.feature_columns import typed
from asgdro_plugin.data.grouped import Coded, Codes, Rows
from asgdro_plugin.data.inputs.features import Features, tidied_category
from asgdro_plugin.data.inputs.suspects import ids_in, reason_in_title
from asgdro_plugin.data.names import canonical
from asgdro_plugin.data.readers.cells import NOT_SCALAR, texts_in
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import CATEGORY, DATE, Schema
from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.intervals import Interval, exact_bounds

DEPTH, LEAST_IN_A_LEAF, LEAST_SHARE, MOST_FOUND, MOST_VALUES = 3, 20, 0.01, 5, 30


@dataclass(frozen=True)
class FoundGroup:
    """Its figures are of the half of the rows that did not help to find it."""

    condition: str
    count: int
    score: float
    """The accuracy, or else the root mean squared error."""
    interval: Interval | None


class _Question(NamedTuple):
    """A column of the tree's inputs."""

    title: str
    values: NDArray[Any]
    in_words: Callable[[float, float], str]
    """From the bounds that a leaf sets: above the first, and up to the second."""


def found_groups(
    table: Table, titles: Sequence[str], rows: Rows, classes: Coded | None, losses: NDArray[Any], units: Codes
) -> list[FoundGroup]:
    """Those that are worse than average in both halves, with the worst first.

    Args:
        table: With ``titles``, the columns to search.
        titles: Ids among them are passed over.
        rows: The table's rows that were scored. All that follows has an entry for each.
        classes: The true ones, if there are classes.
        losses: 1 for a mistake and 0 for a hit, or else the squared error.
        units: Rows that share a number go to one half.
    """
    from sklearn.tree import DecisionTreeRegressor

    questions = [*_questions(table, titles, rows), *(_of_category("class", classes) if classes else ())]
    if not questions or len(rows) < 4 * LEAST_IN_A_LEAF:
        raise UserError(f"--find_groups needs {4 * LEAST_IN_A_LEAF} rows, and a column to search. Give more.")
    inputs = np.stack([question.values.astype(np.float32) for question in questions], 1)
    searches = np.random.default_rng(0).permutation(units.max() + 1)[units] % 2 == 0
    least = max(LEAST_IN_A_LEAF, round(LEAST_SHARE * searches.sum()))
    tree = DecisionTreeRegressor(max_depth=DEPTH, min_samples_leaf=least, random_state=0)
    leaves, nodes = tree.fit(inputs[searches], losses[searches]).apply(inputs), tree.tree_
    conditions = dict(_conditions(nodes, questions, 0, {}))
    worse = [leaf for leaf in conditions if nodes.value[leaf].item() > nodes.value[0].item()]
    worse.sort(key=lambda leaf: -nodes.value[leaf].item())
    held_out = {conditions[leaf]: losses[~searches & (leaves == leaf)] for leaf in worse[:MOST_FOUND]}
    confirmed = {
        name: own for name, own in held_out.items() if len(own) and own.mean() > losses[~searches].mean()
    }
    worst_first = sorted(confirmed, key=lambda name: -confirmed[name].mean())
    return [_scored(name, confirmed[name], classes is not None) for name in worst_first]


def _scored(condition: str, losses: NDArray[Any], has_classes: bool) -> FoundGroup:
    if not has_classes:
        return FoundGroup(condition, len(losses), math.sqrt(losses.mean()), None)
    low, high = exact_bounds(len(losses) - losses.sum(), len(losses))
    return FoundGroup(condition, len(losses), 1 - float(losses.mean()), (float(low), float(high)))


def _questions(table: Table, titles: Sequence[str], rows: Rows) -> Iterator[_Question]:
    for title in titles:
        if reason_in_title(title) or title in table.index:
            continue
        try:
            schema = Schema(inputs=typed(table, [title]))
            features = Features.read(table, schema)
        except UserError:  # What cannot be read as numbers or dates may still be searched as text.
            schema, cells = Schema(inputs={title: CATEGORY}), texts_in(table.written(title))
            features = Features([], np.empty((table.size, 0)), {title: cells.renamed(tidied_category)})
        if features.categories:
            codes, names = features.categories[title].renamed(canonical)
            yield from _of_category(title, Coded(codes[rows], names))
        elif not (len(np.unique(features.numbers)) > 0.9 * table.size and list(ids_in(features))):
            yield _of_number(title, features.numbers[rows, 0], is_date=schema.inputs[title] == DATE)


def _of_category(title: str, cells: Coded) -> Iterator[_Question]:
    sizes = np.bincount(cells.codes[cells.codes >= 0], minlength=1)
    common = np.argsort(-sizes, kind="stable")[:MOST_VALUES].tolist()
    names = {code: cells.names[code] or "empty" for code in common if sizes[code]}
    for code, name in names.items():
        others = [other for other in names.values() if other != name]
        denial = f"is {others[0]}" if np.count_nonzero(sizes) == 2 and others else f"is not {name}"

        def in_words(low: float, high: float, name: str = name, denial: str = denial) -> str:
            return f"is {name}" if low > 0 else denial

        if sizes[code] >= LEAST_IN_A_LEAF and name != NOT_SCALAR:
            yield _Question(title, cells.codes == code, in_words)


def _of_number(title: str, numbers: NDArray[Any], *, is_date: bool) -> _Question:
    """As ranks, with a gap below all, so that each bound is a value of the column."""
    values = np.unique(numbers[~np.isnan(numbers)])
    ranks = np.where(np.isnan(numbers), -1, np.searchsorted(values, numbers))

    def shown(rank: int) -> str:
        return (
            str(np.datetime64(int(values[rank]), "s")).removesuffix("T00:00:00")
            if is_date
            else f"{values[rank]:.10g}"
        )

    def in_words(low: float, high: float) -> str:
        if high < 0:
            return "is empty"
        ends = [f"at least {shown(math.floor(low) + 1)}"] if low > -1 else []
        ends += [f"at most {shown(math.floor(high))}"] if high < math.inf else []
        return f"is {' and '.join(ends)}{' or empty' * bool(low < -1 and ranks.min() < 0)}"

    return _Question(title, ranks, in_words)


def _conditions(
    nodes: Any, questions: Sequence[_Question], node: int, bounds: dict[int, Interval]
) -> Iterator[tuple[int, str]]:
    """Each leaf below a node, with the way to it in words."""
    if nodes.children_left[node] < 0:
        phrases = [(questions[i].title, questions[i].in_words(*ends)) for i, ends in bounds.items()]
        by_title = grouped(phrases, lambda phrase: phrase[0]).values()
        # Once a category's value is given, what it is not says no more.
        kept = ([each for each in own if not each[1].startswith("is not ")] or own for own in by_title)
        yield node, "; ".join(" ".join(phrase) for own in kept for phrase in own)
        return
    asked, threshold = int(nodes.feature[node]), float(nodes.threshold[node])
    low, high = bounds.get(asked, (-math.inf, math.inf))
    yield from _conditions(nodes, questions, nodes.children_left[node], bounds | {asked: (low, threshold)})
    yield from _conditions(nodes, questions, nodes.children_right[node], bounds | {asked: (threshold, high)})
