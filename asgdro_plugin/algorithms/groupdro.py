"""Group distributionally robust optimisation: the step's group weights alone."""

from asgdro_plugin.algorithms.base.registration import register_algorithm
from asgdro_plugin.algorithms.base.stepping import Reweighting
from asgdro_plugin.algorithms.base.supervised import Supervised


@register_algorithm
class GroupDRO(Reweighting, Supervised):
    """The groups' losses, weighted towards the worst (Sagawa et al., 2020)."""
