"""SAGM (Wang et al., 2023): descent on both the plain and the perturbed loss, whose gradients it aligns."""

from typing import Any

from pydantic import NonNegativeFloat

from asgdro_plugin.algorithms.base.stepping import Perturbing
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.distributions import fixed, one_of
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.grouped import Task


class SAGM(Perturbing, Supervised):
    """Lowers the plain and the perturbed loss, and aligns their gradients (Wang et al., 2023)."""

    sagm_alpha: NonNegativeFloat = hparam(
        one_of(0.001, 0.0005, 0.001), "The share of the gradient that the perturbation gives back"
    )

    defaults = {**fixed(adaptive=False), "rho": one_of(0.05, 0.01, 0.02, 0.05, 0.1)}

    def step_options(self, task: Task) -> dict[str, Any]:
        return super().step_options(task) | {"gradient_matching": self.sagm_alpha}
