"""``Answers``: what a model says of some examples, whether it was run here or its file was read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from asgdro_plugin.data.grouped import Coded, Rows
from asgdro_plugin.serving.quality import Shares

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.runs.trained_model import TrainedModel


class Answers(NamedTuple):
    class_names: Sequence[str]
    """Empty for numbers."""
    predictions: NDArray[Any]
    scores: Shares | None = None
    calibrated: Shares | None = None

    @classmethod
    def of(cls, model: "TrainedModel", outputs: "Tensor") -> "Answers":
        """``outputs`` have any offsets in them."""
        predictions, decision = (
            model.method.task.target.decided(outputs).flatten().numpy(),
            model.run.decision,
        )
        if not model.class_names:
            return cls((), predictions)
        calibrated = decision.calibrated(outputs).numpy() if decision.biases else None
        return cls(model.class_names, predictions, outputs.double().softmax(1).numpy(), calibrated)

    @property
    def risks(self) -> Shares | None:
        """The probabilities that a user would take as such."""
        return self.scores if self.calibrated is None else self.calibrated

    def at(self, rows: Rows) -> "Answers":
        scores, calibrated = (None if each is None else each[rows] for each in (self.scores, self.calibrated))
        return Answers(self.class_names, self.predictions[rows], scores, calibrated)


class Judged(NamedTuple):
    """Answers beside the truth."""

    answers: Answers
    labels: NDArray[Any]
    groups: Coded
    """Among which the worst is found, before any are pooled."""
    attributes: Coded | None = None
    """The groups, less any class in them."""

    @property
    def hits(self) -> NDArray[Any]:
        return self.answers.predictions == self.labels  # type: ignore[no-any-return]
