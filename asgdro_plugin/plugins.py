"""All that a plugin needs to register an algorithm or a data set. Importing it loads no torch."""

from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.registry import register_dataset
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Settings, between, fixed, hparam, one_of, power_of_ten
from asgdro_plugin.methods.algorithms.supervised import ASAM, ASGDRO, ERM, GroupDRO
from asgdro_plugin.methods.registry import register_algorithm
from asgdro_plugin.methods.schedule import Stage

__all__ = ["ASAM", "ASGDRO", "ERM", "DatasetSpec", "GroupDRO", "Settings", "Stage", "UserError", "between"]
__all__ += ["fixed", "hparam", "one_of", "power_of_ten", "register_algorithm", "register_dataset"]
__all__ += ["with_fixed_splits"]
