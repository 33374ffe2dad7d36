"""Writes the tables of docs/hyperparameters.md from the declarations: `python -m benchmarks.hyperparameters`.

A comment above each table lists its names, or patterns of them. A hyperparameter goes to the first table that
matches it, so the last table's `*` takes whatever is new.
"""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, get_args, get_origin

from asgdro_plugin.algorithms.base.hparam_names import built_in_owners

PAGE = Path(__file__).parents[1] / "docs" / "hyperparameters.md"
TABLE = re.compile(r"^(<!-- hyperparameters:([^>]+)-->\n)(?:\|.*\n)*", re.MULTILINE)


def draw_text(name):
    """How a random search draws this hyperparameter, or "" if it does not."""
    return str(built_in_owners()[name].declared()[name].distribution or "")


def allowed_values(annotation):
    """The values of a `Literal`, also of an optional one."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for part in get_args(annotation) for value in allowed_values(part)]


def table(names):
    """A Markdown table of these hyperparameters. It has a column of draws if any of them is drawn."""
    has_draws = any(draw_text(name) for name in names)
    header = ["Name", "Default", "Meaning"]
    if has_draws:
        header.append("Random draw")
    lines = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    for name in names:
        field = built_in_owners()[name].model_fields[name]
        meaning = field.description
        values = allowed_values(field.annotation)
        if values:
            meaning += ": " + ", ".join(as_code(value) for value in values)
        cells = [f"`{name}`", as_code(field.default), meaning]
        if has_draws:
            cells.append(draw_text(name))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def as_code(value):
    return f"`{json.dumps(value)}`"


def with_tables(page):
    """The page's text, with each table made again."""
    unplaced = list(built_in_owners())

    def remade(found):
        names = []
        for pattern in found[2].split():
            matching = [name for name in unplaced if fnmatchcase(name, pattern)]
            for name in matching:
                unplaced.remove(name)
            names += matching
        return found[1] + table(names)

    return TABLE.sub(remade, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
