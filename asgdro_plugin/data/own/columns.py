"""Which column of a table, or level of a folder, plays which part."""

from dataclasses import dataclass

from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.registry import KINDS
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Columns:
    path_column: str | None = None
    """A table's column of image files, relative to the table. Without it, `path`."""
    text_column: str | None = None
    """A table's column of texts. Without it, `text`."""
    feature_columns: tuple[str, ...] | None = None
    """A table's columns of numbers and categories, as names or patterns. '*' is all without another role."""
    label_column: str | None = None
    """A table's column of classes. Without it, `label`."""
    group_column: str | None = None
    """A table's column of groups. Without it, `group`."""
    split_column: str | None = None
    """A table's column of train, val and test. Without it, `split` if there is one."""
    layout: str | None = None
    """What each level of a folder is, such as domain/split/class, or `tables`. Otherwise worked out."""

    def name_of(self, part: str) -> str:
        return getattr(self, f"{part}_column") or part

    @property
    def landmarks(self) -> list[str]:
        return [self.name_of(part) for part in ("path", "text", "label", "group", "split")]

    def kind_in(self, table: Table) -> type[InputKind]:
        if table.held:
            held: type[InputKind] = table.held.kind
            return held
        found = [kind for kind in KINDS if getattr(self, kind.flag)] or [k for k in KINDS if k.is_in(table)]
        if len(found) != 1:
            flags = [f"--{kind.flag}" for kind in KINDS]
            raise UserError(
                f"{table.path} needs one kind of input, such as a column named path or text, but has: "
                f"{table.listed}. Choose with either {' or '.join(flags)}."
            )
        return found[0]
