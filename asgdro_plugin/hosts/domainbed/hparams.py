"""A host's hyperparameters as our settings: which are ours to read, and what a fork means by its own."""

from collections.abc import Mapping
from typing import Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.schedule import Pacing
from asgdro_plugin.config.distributions import Choice, draw
from asgdro_plugin.data.samplers import Sampling
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.hosts.domainbed.hosts_names import known_to_host, read_by_host
from asgdro_plugin.hosts.domainbed.support import running_script
from asgdro_plugin.models.options import Backbone, Native, Network
from asgdro_plugin.runs import migration

SWITCHES = Network.names() - Backbone.names()
SAME_IN_EVERY_HOST = {"lr", "weight_decay", "optimizer", "batch_size", "class_balanced", "data_augmentation"}
SAME_IN_EVERY_HOST |= {"pretrained", *SWITCHES}


def left_to_us(hparams: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Those of the named hyperparameters that are set, and that a fork does not read itself."""
    return {n: hparams[n] for n in names if hparams.get(n) is not None and n not in read_by_host()}


def network_switches(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """OoD-Bench has its own name for ``freeze_bn``. A host without the switch has no AugMix weights."""
    implied = {"resnet50_augmix": False, "freeze_bn": hparams.get("freeze_resnet_bn", False)}
    return implied | {name: hparams[name] for name in SWITCHES if name in hparams}


def listed_in_host(kind: type[Algorithm]) -> dict[str, Choice]:
    """Those of an algorithm's hyperparameters that join the host's table, and so are recorded with a run.

    A fork may have its own use for a name, so one is left out for as long as its absence means its default.
    ``native_encoder`` joins once a backbone is named.
    """
    declared = kind.declared()
    return {
        name: choice
        for name, choice in kind.space_in_domainbed().items()
        if choice is not declared.get(name)
        or (
            kind.traits(name).affects_results
            and not (migration.is_implied(name, choice) or name in Native.names())
        )
    }


def algorithm_from(kind: type[Algorithm], hparams: Mapping[str, Any]) -> Algorithm:
    values = dict(hparams)  # A fork's config object is no Mapping, but this works on it.
    if isinstance(values.get("optimizer"), str):
        values["optimizer"] = values["optimizer"].lower()
    namesakes = (
        (values.keys() & kind.names() & known_to_host()) - SAME_IN_EVERY_HOST - listed_in_host(kind).keys()
    )
    for name in sorted(namesakes):
        if name in Backbone.names() | Loading.names() | Sampling.names() | Pacing.names():
            if name in read_by_host() or not _suits(kind, name, values[name]):
                del values[name]  # The fork acts on it, in its own way.
        elif not _suits(kind, name, values[name]):
            warn_once(
                f"{kind.__name__} leaves {name}, {values.pop(name)!r}, to this fork, which has its own."
            )
        elif values[name] != kind.model_fields[name].default:
            warn_once(
                f"This fork has its own {name}, and {kind.__name__} takes its value, {values[name]!r}, as "
                f"well. Set it to {kind.model_fields[name].default!r} for the usual {kind.__name__}."
            )
    place = "the flags or the config file" if running_script() == "train_all" else "--hparams"
    return kind.of({**draw(kind.space()), **values}, f"Correct it in {place}.")


def _suits(kind: type[Algorithm], name: str, value: Any) -> bool:
    try:
        kind.of({name: value})
    except UserError:
        return False
    return True
