"""ERM, ASAM, GroupDRO and ASGDRO: one network and one loss, with the step's two halves on or off."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pydantic import NonNegativeInt

from asgdro_plugin.data.grouped import Inputs, Task
from asgdro_plugin.data.inputs.encoders import HEAD
from asgdro_plugin.data.inputs.images import ARRAYS, Augmenting
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Space, draw, fixed, option
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.inferring import Inferring
from asgdro_plugin.methods.registry import register_algorithm
from asgdro_plugin.methods.schedule import Schedule
from asgdro_plugin.methods.stepping import Perturbing, Reweighting
from asgdro_plugin.models.settings import Network
from asgdro_plugin.records.shard_store import Caching

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.core.step import StepResult
    from asgdro_plugin.methods.classifier import Classifier
    from asgdro_plugin.methods.host import Host

_AVERAGING = ("weight_average", [True])


class Supervised(Algorithm, Network, Augmenting, Caching, Inferring):
    batch_norm: Literal["joint", "per_group"] | None = option(
        None, "Which examples batch norm sees together", is_tuned=False
    )
    compile: bool = option(False, "Trains through `torch.compile`")
    weight_average: bool = option(False, "Scores an average of the weights", known_as=["swa"], is_tuned=False)
    weight_average_start: NonNegativeInt = option(0, "The steps that it leaves out first", only_if=_AVERAGING)
    weight_average_decay: float | None = option(
        None, "Makes it an exponential average", gt=0, lt=1, known_as=["ema"], only_if=_AVERAGING
    )

    @classmethod
    def revised(cls, dataset: DatasetSpec, given: Mapping[str, Any]) -> Space:
        space = {**(HEAD if given.get("trainable_blocks") == 0 else {}), **dataset.revised(given)}
        if not issubclass(cls, Perturbing):
            space.pop("rho", None)
        values = draw({**dataset.space, **space}, 0, 0) | dict(given)
        if "trainable_blocks" in values:  # Augmentation would keep a frozen part out of the cache.
            space |= fixed(data_augmentation=values["trainable_blocks"] is None)
        may_have_batch_norm = "backbone" in given or values.get("backbone") != "small_cnn"
        if dataset.environments and issubclass(cls, Reweighting) and may_have_batch_norm:
            space |= fixed(batch_norm="joint")
        return space

    def build(self, task: Task, host: Host | None = None) -> Classifier:
        from asgdro_plugin.methods.averaging import WeightAverage
        from asgdro_plugin.methods.classifier import Classifier
        from asgdro_plugin.methods.host import Host

        host = host or Host()
        is_ours = type(host) is Host
        if self.backbone_preprocessing and is_ours and task.preprocessing in (None, ARRAYS, "rxrx1"):
            raise UserError("These inputs lack ImageNet's normalisation. Remove backbone_preprocessing.")
        if self.infer_groups and not is_ours:
            raise UserError("A host draws its own batches, so infer_groups cannot work. Use `asgdro train`.")
        method = Classifier(task, self, host, host.network(task, self), self)
        if self.weight_average:
            method.weight_average = WeightAverage(
                method.network, self.weight_average_start, self.weight_average_decay
            )
        return method

    def rebuild(self, task: Task) -> Classifier:
        if self.trainable_blocks is None:
            with suppress(UserError):  # The checkpoint has the backbone's weights, so they need no download.
                return self.model_copy(update={"pretrained": False}).build(task)
        return self.build(task)

    def schedule(self, usual: Schedule) -> Schedule:
        if self.weight_average and self.weight_average_start >= usual.steps:
            raise UserError(
                f"weight_average_start is {self.weight_average_start}, but the run has {usual.steps} steps, "
                "so nothing would be averaged. Lower it."
            )
        return usual

    def first_judged(self, schedule: Schedule) -> int:
        return max(super().first_judged(schedule), self.weight_average_start * self.weight_average)

    def losses(self, method: Classifier, outputs: Tensor, targets: Tensor) -> Tensor:
        """One for each example."""
        return method.host.losses(outputs, targets)

    def learn(self, method: Classifier, inputs: Inputs, targets: Tensor, groups: Tensor) -> StepResult:
        """One step on a batch."""
        return method.step_on_losses(inputs, targets, groups)


@register_algorithm
class ERM(Supervised):
    """Ordinary training, on the mean loss."""


@register_algorithm
class ASAM(Perturbing, Supervised):
    """The mean loss at perturbed weights (Kwon et al., 2021)."""


@register_algorithm
class GroupDRO(Reweighting, Supervised):
    """The groups' losses, weighted towards the worst (Sagawa et al., 2020)."""


@register_algorithm
class ASGDRO(Perturbing, Reweighting, Supervised):
    """GroupDRO's weighted loss, at ASAM's perturbed weights (Kim et al., 2025)."""
