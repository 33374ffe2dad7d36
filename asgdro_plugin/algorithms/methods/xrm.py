"""XRM (Pezeshki et al., 2024): twins that learn a shortcut, so that their mistakes show who lacks it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.algorithms.methods.classifier import Classifier, last_layer_of, rows_of
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import Inputs, Split


class Twins(Method):
    """Two classifiers that each learn half the examples, whose labels drift to the other's sure guesses."""

    def __init__(self, twins: Sequence[Classifier], labels: Tensor) -> None:
        super().__init__(twins[0].task, twins[0].settings)
        self._twins = twins
        self._true = labels
        self.labels = labels.clone()
        self._owners = torch.randint(2, labels.shape)
        for twin in twins:  # Guesses then start unsure, so no label flips by chance.
            for parameter in last_layer_of(twin.network).parameters():
                parameter.detach().zero_()

    @property
    def flipped_share(self) -> float:
        return (self.labels != self._true).float().mean().item()

    def forward(self, inputs: Inputs) -> Tensor:
        """Each twin's logits, stacked."""
        return torch.stack([twin(inputs) for twin in self._twins])

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """One step of each twin, at a constant rate. ``groups`` holds the examples' positions."""
        positions = groups
        labels, owners = self.labels[positions], self._owners[positions]
        inputs = self._twins[0].frozen_part(inputs)
        weights = len(labels) / labels.bincount()[labels]  # Each class counts the same.
        guesses = torch.zeros(2, len(labels), self._twins[0].task.n_outputs)
        rows = torch.arange(len(labels))
        for number, twin in enumerate(self._twins):

            def losses(rows: Tensor, number: int = number, twin: Classifier = twin) -> Tensor:
                outputs = twin.training_outputs(rows_of(inputs, rows), 0 * rows)
                guesses[number, rows] = outputs.detach().float().cpu()
                shares = torch.where(owners == number, weights, 0)[rows].to(twin.device)
                return shares * F.cross_entropy(outputs, labels[rows].to(twin.device), reduction="none")

            result = twin.take_step(losses, rows, groups=labels)
        confidence, guess = guesses[1 - owners, rows].softmax(1).max(1)
        chance = 1 / guesses.shape[2]
        flips = torch.rand(len(labels)) < (confidence - chance) / (1 - chance)
        self.labels[positions] = torch.where(flips, guess, labels)
        return result

    def mistakes(self, split: Split) -> Tensor:
        """Whether either twin gets each example wrong."""
        first, second = (twin.outputs_for(split).argmax(1) != split.targets for twin in self._twins)
        return first | second
