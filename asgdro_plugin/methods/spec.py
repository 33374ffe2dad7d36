"""An algorithm's entry in the registry. It needs no torch, so sweeps and reports can read it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from asgdro_plugin.hparams import Hparams, Space

if TYPE_CHECKING:
    from torch import nn

    from asgdro_plugin.data.grouped import Task
    from asgdro_plugin.methods.method import Method

PERTURBATION_HPARAMS = frozenset({"rho", "adaptive", "perturbation"})
REWEIGHTING_HPARAMS = frozenset({"groupdro_eta", "adjustment"})


@dataclass(frozen=True)
class MethodSpec:
    name: str
    implementation: str
    """``module:class`` of a ``Method``, imported on use."""
    space: Space = field(default_factory=dict)
    perturbs: bool = False
    reweights: bool = False

    @property
    def own_hparams(self) -> frozenset[str]:
        """The names that this algorithm reads and that some others do not."""
        names = frozenset(self.space)
        names |= PERTURBATION_HPARAMS if self.perturbs else frozenset()
        return names | (REWEIGHTING_HPARAMS if self.reweights else frozenset())

    def build(
        self, task: "Task", hparams: Hparams, make_network: "Callable[[], nn.Sequential] | None" = None
    ) -> "Method":
        """``make_network`` lets a host supply its own featurizer and classifier."""
        method: Method = resolve_name(self.implementation)(self, task, hparams, make_network)
        return method
