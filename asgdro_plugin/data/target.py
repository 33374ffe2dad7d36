"""What a model predicts: one of some classes, or a number. Each has a loss, a decision rule and metrics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class GroupsScored(NamedTuple):
    """The groups of the examples that are scored."""

    ids: Tensor
    names: Sequence[str]
    training_sizes: Sequence[int]

    def means(self, values: Tensor) -> tuple[Tensor, list[int]]:
        """The mean of the values in each group that has examples, and those groups."""
        sizes = self.ids.bincount()
        present = sizes.nonzero()[:, 0]
        return self.ids.bincount(values.double())[present] / sizes[present], present.tolist()

    def by_name(self, values: Tensor, groups: Sequence[int]) -> dict[str, float]:
        return {self.names[group]: value for group, value in zip(groups, values.tolist(), strict=True)}


class Classes:
    """A network gives a logit for each class."""

    headline = ("acc", "worst_group_acc")
    selection_metric = "worst_group_acc"

    @staticmethod
    def losses(outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, targets, reduction="none")

    def in_units(self, values: Tensor) -> Tensor:
        return values

    def decided(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def scores(self, predictions: Tensor, targets: Tensor, groups: GroupsScored) -> dict[str, Any]:
        hits = predictions == targets
        accuracies, present = groups.means(hits)
        scores = {
            "acc": int(hits.sum()) / len(hits),
            "worst_group_acc": accuracies.min().item(),
            "mean_group_acc": accuracies.mean().item(),
            "group_accs": groups.by_name(accuracies, present),
        }
        shares = accuracies.new_tensor(groups.training_sizes)[present]
        if shares.any():
            scores["train_weighted_acc"] = (accuracies @ shares / shares.sum()).item()
        return scores


@dataclass(frozen=True)
class Number:
    """A network gives the label less ``mean``, over ``scale``, so that no default depends on its unit."""

    mean: float = 0.0
    scale: float = 1.0

    headline = ("worst_group_rmse", "rmse")
    selection_metric = "worst_group_rmse"

    @staticmethod
    def losses(outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def in_units(self, values: Tensor) -> Tensor:
        """A network's outputs or targets, in the label's own unit."""
        return values if self == Number() else values.double() * self.scale + self.mean

    def decided(self, outputs: Tensor) -> Tensor:
        return self.in_units(outputs)

    def scores(self, predictions: Tensor, targets: Tensor, groups: GroupsScored) -> dict[str, Any]:
        errors = (predictions - self.in_units(targets)).flatten().double()
        squares, present = groups.means(errors.square())
        return {
            "rmse": errors.square().mean().sqrt().item(),
            "mae": errors.abs().mean().item(),
            "worst_group_rmse": squares.max().sqrt().item(),
            "mean_group_rmse": squares.sqrt().mean().item(),
            "group_rmses": groups.by_name(squares.sqrt(), present),
        }


Target = Classes | Number
