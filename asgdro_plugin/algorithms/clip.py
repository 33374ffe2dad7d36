"""Zero-shot CLIP, and DPLCLIP (Zhang et al., arXiv 2111.12853) trained by ERM, GroupDRO or ASGDRO."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.averaging import Averaging
from asgdro_plugin.algorithms.base.schedule import Schedule
from asgdro_plugin.algorithms.base.stepping import Perturbing, Reweighting
from asgdro_plugin.config.distributions import Space, fixed, one_of, power_of_ten
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.features.options import Caching
from asgdro_plugin.models.options import ClipModel, PromptNetwork

if TYPE_CHECKING:
    from torch import Tensor

    from asgdro_plugin.algorithms.methods.dplclip import DomainPrompts
    from asgdro_plugin.algorithms.methods.host import Host
    from asgdro_plugin.algorithms.methods.method import Method
    from asgdro_plugin.core.step import StepResult
    from asgdro_plugin.features.cache import FeatureCache

log = logging.getLogger(__name__)
USES_CLIP = "uses_clip"
"""Tells a data set of DomainBed's to yield embeddings. A sweep may give clip_backbone to any algorithm."""


class OnClip(Algorithm, ClipModel, Caching):
    class_names: list[str] | None = hparam(None, "Words for the classes, in the order of the labels")

    defaults = fixed(pretrained=True)
    heavy_module = "asgdro_plugin.algorithms.methods.dplclip"

    @classmethod
    def space_in_domainbed(cls) -> Space:
        return {**cls.space(), **fixed(data_augmentation=False, **{USES_CLIP: True})}

    @classmethod
    def check_runs_in(cls, host: str) -> None:
        if host != "DomainBed":
            raise UserError(f"{cls.__name__} cannot train the model of {host}. Use `asgdro train`.")
        super().check_runs_in(host)

    def embeddings(self, device: str = "cpu") -> FeatureCache:
        from asgdro_plugin.features.cache import FeatureCache
        from asgdro_plugin.models.clip.frozen import FrozenClip

        clip = FrozenClip(self).to(device)
        clip.is_quick = self.fast_paths
        root = self.cache_root() if self.feature_cache else None
        return FeatureCache(clip, clip.embed, root, self.num_workers, width=clip.embedding_size)

    def class_words(self, task: Task) -> list[str]:
        if kind_of(task) is not Images or task.is_regression:
            raise UserError("CLIP's methods classify images, which this data set does not hold. Use ASGDRO.")
        names = self.class_names or task.class_names
        if len(names) != len(task.class_names):
            raise UserError(
                f"class_names has {len(names)} names, but the data set has {len(task.class_names)} classes. "
                "Give one for each, in the order of the labels."
            )
        if sorted(names) == sorted(task.class_names) and tuple(names) != task.class_names:
            raise UserError(f"class_names would mislabel the classes. Order: {', '.join(task.class_names)}.")
        if not self.class_names and all(name.isdigit() for name in names):
            log.warning("The classes have numbers for names, and CLIP will look for those. Set class_names.")
        return [" ".join(name.replace("_", " ").split()) for name in names]


class CLIP(OnClip):
    """CLIP with one fixed prompt for each class, and no training."""

    @classmethod
    def gains_from_search(cls) -> bool:
        return False

    def schedule(self, usual: Schedule) -> Schedule:
        return Schedule(1, usual.steps_per_epoch, 1)

    def build(self, task: Task, host: Host | None = None) -> Method:
        from asgdro_plugin.algorithms.methods.frozen_clip import ZeroShot

        names = self.class_words(task)
        return ZeroShot(task, self, self.embeddings(), names)


class DPLCLIP(OnClip, Averaging, PromptNetwork):
    """Learns a prompt for each domain, on a frozen CLIP (Zhang et al., 2021)."""

    defaults = {
        **fixed(optimizer="sgd", weight_decay=0.0),
        "lr": power_of_ten(1e-3, -4.5, -2.5),
        "momentum": one_of(0.1, 0.0, 0.1, 0.2),
    }

    @classmethod
    def suited_to(cls, dataset: DatasetSpec) -> Space:
        tokens = "batch" if dataset.environments else "train_mean"
        return {**super().suited_to(dataset), **fixed(domain_tokens=tokens)}

    def build(self, task: Task, host: Host | None = None) -> Method:
        from asgdro_plugin.algorithms.methods.dplclip import DomainPrompts

        names = self.class_words(task)
        method = DomainPrompts(task, self, self.embeddings(), names, self, self)
        self.add_average(method)
        return method

    def losses(self, method: DomainPrompts, outputs: Tensor, targets: Tensor) -> Tensor:
        """One for each example."""
        return method.host.losses(outputs, targets)

    def learn(self, method: DomainPrompts, inputs: Tensor, targets: Tensor, groups: Tensor) -> StepResult:
        """One step on a batch of image embeddings."""
        return method.step_on_losses(inputs, targets, groups)

    def rebuild(self, task: Task) -> Method:
        """A prediction must not depend on which other examples are passed with it."""
        return self.model_copy(update={"domain_tokens": "train_mean"}).build(task)


class DPLCLIP_GroupDRO(Reweighting, DPLCLIP):
    """DPLCLIP, trained by GroupDRO."""

    defaults = {"groupdro_eta": power_of_ten(1e-3, -4, -2)}


class DPLCLIP_ASGDRO(Perturbing, DPLCLIP_GroupDRO):
    """DPLCLIP, trained by ASGDRO."""

    defaults = {"rho": one_of(0.05, 0.05, 0.5, 1.0, 5.0)}
