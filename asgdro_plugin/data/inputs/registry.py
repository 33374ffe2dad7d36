"""Every kind of input."""

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.held import Tensors
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.inputs.texts import Texts
from asgdro_plugin.data.inputs.vectors import Vectors

KINDS: tuple[type[InputKind], ...] = (Images, Texts, Vectors)
"""Those that a file can hold."""


def kind_of(task: Task) -> type[InputKind]:
    kinds: list[type[InputKind]] = [*KINDS, Tensors]
    return next(kind for kind in kinds if task.preprocessing in kind.preprocessings)
