"""Which hyperparameters become flags of WILDS' trainer. It needs no torch, so help is quick."""

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.stepping import Optimizing, Stepping
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.data.spec import Loading

HOSTS_FLAG = {"groupdro_eta": "group_dro_step_size", "max_grad_norm": "max_grad_norm"}


def flags_of(algorithm: type[Algorithm]) -> dict[str, str | None]:
    """Each with its meaning. The trainer has its own for the model, the optimiser and the data."""
    of_the_step = (Stepping.names() - Optimizing.names() - Loading.names()) | {"compile"}
    names = (algorithm.names() - Supervised.names() - HOSTS_FLAG.keys()) | of_the_step
    return {name: field.description for name, field in algorithm.model_fields.items() if name in names}
