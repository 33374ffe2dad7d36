"""Which column of a table plays which part."""

from dataclasses import dataclass
from pathlib import Path

from asgdro_plugin.data.own.tables import Table, read_table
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
        return [self.name_of(part) for part in ("path", "text", "label", "group", "split")]

    def kind_in(self, table: Table) -> str:
        """``path`` or ``text``."""
        named = [part for part in ("path", "text") if getattr(self, f"{part}_column")]
        found = named or [part for part in ("path", "text") if table.column(part) is not None]
        if len(found) != 1:
            raise UserError(
                f"{table.path} needs one column of inputs, named path or text, but has: {_listed(table)}. "
                "Choose it with either --path_column or --text_column."
            )
        return found[0]

    def kind_of(self, path: Path) -> str:
        return read_table(path, self.landmarks, self.kind_in)


def required(table: Table, name: str, remedy: str) -> int:
    position = table.column(name)
    if position is None:
        guess = closest(name, map(str.strip, table.header))
        hint = f" Did you mean {guess!r}?" if guess else ""
        raise UserError(f"{table.path} has no column {name!r}, only: {_listed(table)}.{hint} {remedy}")
    return position


def _listed(table: Table) -> str:
    return ", ".join(title.strip()[:40] for title in table.header[:30] if title.strip()) or "none"
