"""All that a plugin needs to register an algorithm or a data set. Importing it loads no torch."""

from typing import Any

from asgdro_plugin.algorithms.asam import ASAM
from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.base.registration import register_algorithm
from asgdro_plugin.algorithms.base.schedule import Stage
from asgdro_plugin.algorithms.clip import DPLCLIP, DPLCLIP_ASGDRO, DPLCLIP_GroupDRO
from asgdro_plugin.algorithms.erm import ERM
from asgdro_plugin.algorithms.groupdro import GroupDRO
from asgdro_plugin.config import fields
from asgdro_plugin.config.distributions import between, fixed, one_of, power_of_ten
from asgdro_plugin.config.fields import Settings
from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import Role
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.datasets.lookup import register_dataset
from asgdro_plugin.errors import UserError

__all__ = ["ASAM", "ASGDRO", "ERM", "DatasetSpec", "GroupDRO", "Settings", "Stage", "UserError", "between"]
__all__ += ["fixed", "hparam", "one_of", "power_of_ten", "register_algorithm", "register_dataset"]
__all__ += ["DPLCLIP", "DPLCLIP_ASGDRO", "DPLCLIP_GroupDRO", "Role", "with_fixed_splits"]


def hparam(
    default: Any, meaning: str, *, null_is_off: bool = False, affects_results: bool = True, **limits: Any
) -> Any:
    """Declare a hyperparameter of an algorithm or a data set.

    Args:
        default: A value, or what ``one_of``, ``between`` or ``power_of_ten`` returns.
        meaning: One line for ``asgdro algorithms``.
        null_is_off: Whether null is a value. Otherwise it leaves the default.
        affects_results: False leaves it out of a run's identity, as suits a limit or a number of threads.
        **limits: pydantic's, such as ``ge`` and ``lt``.
    """
    if unsupported := limits.keys() & fields.Traits._fields:
        raise UserError(f"A plugin's hparam takes no {min(unsupported)}. Remove it.")
    return fields.hparam(default, meaning, null_is_off=null_is_off, affects_results=affects_results, **limits)
