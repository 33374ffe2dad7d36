"""ASGDRO's step, with SWAD's average of its weights."""

from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.swad import SWAD


class ASGDRO_SWAD(SWAD, ASGDRO):
    """ASGDRO, with the weights averaged as SWAD does."""
