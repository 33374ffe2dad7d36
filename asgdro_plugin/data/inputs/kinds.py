"""Every kind of input."""

from asgdro_plugin.config.flags import Columns
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.inputs.torch_dataset import Tensors
from asgdro_plugin.data.inputs.vectors import Vectors
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.errors import UserError

KINDS: tuple[type[InputKind], ...] = (Images, Texts, Vectors)
"""Those that a file can hold."""


def kind_of(task: Task) -> type[InputKind]:
    kinds: list[type[InputKind]] = [*KINDS, Tensors]
    for kind in kinds:
        if task.preprocessing in kind.preprocessings:
            return kind
    raise UserError(
        f"The model's inputs need the preprocessing {task.preprocessing!r}, which this version does not "
        "know. Upgrade asgdro_plugin to the version that trained it."
    )


def kinds_named(columns: Columns) -> list[type[InputKind]]:
    return [kind for kind in KINDS if getattr(columns, kind.flag)]


def kind_in(table: Table, columns: Columns) -> type[InputKind]:
    """The kind of input that the flags name, or else the one that the table has a column for."""
    if table.held:
        held: type[InputKind] = table.held.kind
        return held
    found = kinds_named(columns) or [kind for kind in KINDS if kind.is_in(table)]
    if len(found) != 1:
        flags = [f"--{kind.flag}" for kind in KINDS]
        raise UserError(
            f"{table.path} needs one kind of input, such as a column named path or text, but has: "
            f"{table.listed}. Choose with either {' or '.join(flags)}."
        )
    return found[0]
