"""ERM, ASAM, GroupDRO and ASGDRO: one network and one loss, with the step's two halves on or off."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asgdro_plugin.core.step import StepResult
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.methods.method import Trained
from asgdro_plugin.methods.spec import MethodSpec
from asgdro_plugin.models.networks import batch_norms, classifier, image_featurizer
from asgdro_plugin.models.text import TextClassifier


class Supervised(Trained):
    def __init__(
        self, spec: MethodSpec, task: Task, hparams: Hparams, make_network: Callable[[], nn.Sequential] | None
    ) -> None:
        super().__init__(spec, task, hparams, make_network() if make_network else _network(task, hparams))
        self._batch_norms = batch_norms(self.network)

    def forward(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self.network(inputs)
        return logits

    def distribute(self) -> None:
        # The step does its own reductions, so the wrapper only tells it whom with, and is never called.
        self.robust.share_with(DistributedDataParallel(self.network))

    def update(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        return self.take_step(self._losses, inputs, targets, groups, groups=groups)

    def _losses(self, inputs: Inputs, targets: Tensor, groups: Tensor) -> Tensor:
        if self._normalises_each_domain():
            sizes = groups.unique_consecutive(return_counts=True)[1].tolist()
            logits = torch.cat([self(domain) for domain in inputs.split(sizes)])
        else:
            logits = self(inputs)
        if self.task.is_regression:
            return (logits - targets).square().mean(1)
        return F.cross_entropy(logits, targets, reduction="none")

    def _normalises_each_domain(self) -> bool:
        """DomainBed's GroupDRO calls the network once per domain. Only live batch norm can tell."""
        return (
            self.reweights
            and self.task.groups_are_domains
            and any(layer.training or layer.running_mean is None for layer in self._batch_norms)
        )


def _network(task: Task, hparams: Hparams) -> nn.Module:
    if task.is_text:
        return TextClassifier(task.n_outputs, hparams)
    featurizer = image_featurizer(task.input_shape, hparams)
    head = classifier(featurizer.n_outputs, task.n_outputs, nonlinear=hparams.nonlinear_classifier)
    return nn.Sequential(featurizer, head)
