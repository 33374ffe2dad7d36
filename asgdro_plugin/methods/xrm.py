"""XRM (Pezeshki et al., 2024): twins that learn a shortcut, so that their mistakes show who lacks it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asgdro_plugin.data.grouped import Inputs, Split
from asgdro_plugin.methods.classifier import Classifier, last_layer_of, rows_of


class Twins:
    """Each learns from its own half of the examples, whose labels drift to the other's confident guesses."""

    def __init__(self, twins: Sequence[Classifier], labels: Tensor) -> None:
        self._twins, self._true, self.labels = twins, labels, labels.clone()
        self._owners = torch.randint(2, labels.shape)
        for twin in twins:  # Guesses then start unsure, so no label flips by chance.
            for parameter in last_layer_of(twin.network).parameters():
                parameter.detach().zero_()

    @property
    def flipped_share(self) -> float:
        return (self.labels != self._true).float().mean().item()

    def learn(self, inputs: Inputs, positions: Tensor) -> None:
        labels, owners = self.labels[positions], self._owners[positions]
        inputs = self._twins[0].frozen_part(inputs)
        weights = len(labels) / labels.bincount()[labels]  # Each class counts the same.
        guesses, rows = torch.zeros(2, len(labels), self._twins[0].task.n_outputs), torch.arange(len(labels))
        for number, twin in enumerate(self._twins):

            def losses(rows: Tensor, number: int = number, twin: Classifier = twin) -> Tensor:
                outputs = twin.training_outputs(rows_of(inputs, rows), 0 * rows)
                guesses[number, rows] = outputs.detach().float().cpu()
                own = (weights * (owners == number))[rows].to(twin.device)
                return own * F.cross_entropy(outputs, labels[rows].to(twin.device), reduction="none")

            twin.take_step(losses, rows, groups=labels)
        confidence, guess = guesses[1 - owners, rows].softmax(1).max(1)
        chance = 1 / guesses.shape[2]
        flips = torch.rand(len(labels)) < (confidence - chance) / (1 - chance)
        self.labels[positions] = torch.where(flips, guess, labels)

    def mistakes(self, split: Split) -> Tensor:
        """Whether either twin gets each example wrong."""
        first, second = (twin.outputs_for(split).argmax(1) != split.targets for twin in self._twins)
        return first | second
