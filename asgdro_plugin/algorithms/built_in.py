"""Registers the algorithms that come with the package, in the order in which reports list them."""

from asgdro_plugin.algorithms.asam import ASAM
from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.asgdro_swad import ASGDRO_SWAD
from asgdro_plugin.algorithms.base.registration import register_algorithm
from asgdro_plugin.algorithms.clip import CLIP, DPLCLIP, DPLCLIP_ASGDRO, DPLCLIP_GroupDRO
from asgdro_plugin.algorithms.coral import CORAL
from asgdro_plugin.algorithms.dfr import DFR
from asgdro_plugin.algorithms.erm import ERM
from asgdro_plugin.algorithms.fish import Fish
from asgdro_plugin.algorithms.groupdro import GroupDRO
from asgdro_plugin.algorithms.irm import IB_IRM, IRM
from asgdro_plugin.algorithms.lisa import LISA
from asgdro_plugin.algorithms.miro import MIRO
from asgdro_plugin.algorithms.mixup import Mixup
from asgdro_plugin.algorithms.pde import PDE
from asgdro_plugin.algorithms.sagm import SAGM
from asgdro_plugin.algorithms.swad import SWAD
from asgdro_plugin.algorithms.vrex import VREx

OF_THE_STEP = (ERM, ASAM, GroupDRO, ASGDRO)
BASELINES = (IRM, IB_IRM, VREx, CORAL, Mixup, Fish, LISA, PDE, DFR)
ON_DOMAINS = (SWAD, ASGDRO_SWAD, MIRO, SAGM)
ON_CLIP = (CLIP, DPLCLIP, DPLCLIP_GroupDRO, DPLCLIP_ASGDRO)

for algorithm in (*OF_THE_STEP, *BASELINES, *ON_DOMAINS, *ON_CLIP):
    register_algorithm(algorithm)
