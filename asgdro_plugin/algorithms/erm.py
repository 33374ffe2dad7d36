"""Empirical risk minimisation: the step with neither of its halves."""

from asgdro_plugin.algorithms.base.registration import register_algorithm
from asgdro_plugin.algorithms.base.supervised import Supervised


@register_algorithm
class ERM(Supervised):
    """Ordinary training, on the mean loss."""
