"""Which column of a table plays which part."""

from dataclasses import dataclass

from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.registry import KINDS
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.errors import UserError, closest


@dataclass(frozen=True, kw_only=True)
class Columns:
    path_column: str | None = None
    """A table's column of image files, relative to the table. Without it, `path`."""
    text_column: str | None = None
    """A table's column of texts. Without it, `text`."""
    label_column: str | None = None
    """A table's column of classes. Without it, `label`."""
    group_column: str | None = None
    """A table's column of groups. Without it, `group`."""
    split_column: str | None = None
    """A table's column of train, val and test. Without it, `split` if there is one."""

    def name_of(self, part: str) -> str:
        return getattr(self, f"{part}_column") or part

    @property
    def landmarks(self) -> list[str]:
        return [self.name_of(part) for part in (*(kind.column for kind in KINDS), "label", "group", "split")]

    def kind_in(self, table: Table) -> type[InputKind]:
        named = [kind for kind in KINDS if getattr(self, f"{kind.column}_column")]
        found = named or [kind for kind in KINDS if table.column(kind.column) is not None]
        if len(found) != 1:
            names = [kind.column for kind in KINDS]
            raise UserError(
                f"{table.path} needs one column of inputs, named {' or '.join(names)}, but has: "
                f"{_listed(table)}. Choose with either {' or '.join(f'--{name}_column' for name in names)}."
            )
        return found[0]


def required(table: Table, name: str, remedy: str) -> int:
    position = table.column(name)
    if position is None:
        guess = closest(name, map(str.strip, table.header))
        hint = f" Did you mean {guess!r}?" if guess else ""
        raise UserError(f"{table.path} has no column {name!r}, only: {_listed(table)}.{hint} {remedy}")
    return position


def _listed(table: Table) -> str:
    return ", ".join(title.strip()[:40] for title in table.header[:30] if title.strip()) or "none"
