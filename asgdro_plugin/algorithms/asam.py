"""Adaptive sharpness-aware minimisation: the step's perturbation alone."""

from asgdro_plugin.algorithms.base.stepping import Perturbing
from asgdro_plugin.algorithms.base.supervised import Supervised


class ASAM(Perturbing, Supervised):
    """The mean loss at perturbed weights (Kwon et al., 2021)."""
