"""MIRO (Cha et al., 2022): each stage's features should stay near those of the pretrained network."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from pydantic import NonNegativeFloat

from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.distributions import one_of
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.options import SMALL_NETWORKS

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.algorithms.methods.host import Host
    from asgdro_plugin.core.step import StepResult


class MIRO(Supervised):
    """Keeps each stage's features near the pretrained network's (Cha et al., 2022)."""

    miro_lambda: NonNegativeFloat = hparam(
        one_of(0.1, 0.001, 0.01, 0.1, 1.0), "The weight of the features' distance", known_as=["ld"]
    )
    miro_lr_factor: NonNegativeFloat = hparam(
        10.0, "The rate of their variances, as a multiple of `lr`", known_as=["lr_mult"]
    )

    @classmethod
    def check_runs_in(cls, host: str) -> None:
        if host != "DomainBed":
            raise UserError(f"MIRO cannot add its variances to the optimiser of {host}. Use `asgdro train`.")
        super().check_runs_in(host)

    def inert(self) -> set[str]:
        return super().inert() | {"batch_norm", "compile"}

    def build(self, task: Task, host: Host | None = None) -> Classifier:
        from asgdro_plugin.algorithms.methods.host import Host
        from asgdro_plugin.algorithms.methods.oracle import Oracle

        if len(task.input_shape) != 3:
            raise UserError("MIRO needs a pretrained network for images, and these are none. Use ERM.")
        if self.trainable_blocks is not None:
            raise UserError('MIRO trains the whole network, but it is frozen. Set "trainable_blocks": null.')
        # DomainBed has pretrained networks for one size alone.
        is_hosts_small = host and type(host) is not Host and not self.backbone and task.input_shape[1] != 224
        if self.pretrained and (self.backbone in SMALL_NETWORKS or is_hosts_small):
            raise UserError(
                "MIRO stays near pretrained weights, and this network has none. Name a pretrained backbone, "
                'or set "pretrained": false to stay near random ones.'
            )
        method = super().build(task, host)
        method.oracle = oracle = Oracle(method.network, task.input_shape)
        rate = self.miro_lr_factor * method.learning_rate
        method.optimizer.add_param_group({"params": list(oracle.raw_variances), "lr": rate})
        return method

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        from asgdro_plugin.algorithms.methods.oracle import Oracle

        def losses(inputs: Tensor, targets: Tensor) -> Tensor:
            outputs, distances = cast(Oracle, method.oracle)(method.network, inputs)
            total: Tensor = self.losses(method, outputs, targets) + self.miro_lambda * distances
            return total

        return method.take_step(losses, inputs, targets, groups=groups)
