"""Group distributionally robust optimisation: the step's group weights alone."""

from asgdro_plugin.algorithms.base.stepping import Reweighting
from asgdro_plugin.algorithms.base.supervised import Supervised


class GroupDRO(Reweighting, Supervised):
    """The groups' losses, weighted towards the worst (Sagawa et al., 2020)."""
