"""Adaptive sharpness-aware group DRO: the whole step."""

from asgdro_plugin.algorithms.base.stepping import Perturbing, Reweighting
from asgdro_plugin.algorithms.base.supervised import Supervised


class ASGDRO(Perturbing, Reweighting, Supervised):
    """GroupDRO's weighted loss, at ASAM's perturbed weights (Kim et al., 2025)."""
