"""Empirical risk minimisation: the step with neither of its halves."""

from asgdro_plugin.algorithms.base.supervised import Supervised


class ERM(Supervised):
    """Ordinary training, on the mean loss."""
