"""Every algorithm, under the name that it has in every runner."""

from asgdro_plugin.errors import match_name
from asgdro_plugin.hparams import one_of, power_of_ten
from asgdro_plugin.methods.spec import MethodSpec

_SUPERVISED = "asgdro_plugin.methods.supervised:Supervised"
_RHO = {"rho": one_of(0.2, 0.05, 0.2, 0.5, 0.8)}
_ETA = {"groupdro_eta": power_of_ten(0.01, -3, -1)}

_SPECS = [
    MethodSpec("ERM", _SUPERVISED),
    MethodSpec("ASAM", _SUPERVISED, _RHO, perturbs=True),
    MethodSpec("GroupDRO", _SUPERVISED, _ETA, reweights=True),
    MethodSpec("ASGDRO", _SUPERVISED, _RHO | _ETA, perturbs=True, reweights=True),
]
METHODS = {spec.name: spec for spec in _SPECS}


def find_method(name: str) -> MethodSpec:
    return METHODS[match_name("algorithm", name, METHODS)]


def unused_hparams(method: MethodSpec) -> frozenset[str]:
    """Names that belong to other algorithms. A sweep passes them to all, so they are no error."""
    return frozenset().union(*(spec.own_hparams for spec in _SPECS)) - method.own_hparams
