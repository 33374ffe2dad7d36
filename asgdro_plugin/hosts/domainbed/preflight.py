"""Checks on the flags of the host's training script, made before it loads any data."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.hparam_names import every_owner, intended_name, unknown_hparam
from asgdro_plugin.algorithms.base.registration import ALGORITHMS, for_hosts, hosted
from asgdro_plugin.algorithms.base.schedule import Pacing, Schedule
from asgdro_plugin.algorithms.base.supervised import Supervised
from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.data.samplers import Sampling
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.errors import UserError, unknown_name, warn_once
from asgdro_plugin.hosts.domainbed.hosts_names import known_to_host
from asgdro_plugin.hosts.domainbed.hparams import algorithm_from, listed_in_host
from asgdro_plugin.hosts.domainbed.support import belongs_to_host, running_script
from asgdro_plugin.models.options import Backbone
from asgdro_plugin.registry import plugin_remedy


def check_script_flags() -> None:
    """Only a run that would have failed anyway, or one of our algorithms, is ever refused."""
    args = getattr(sys.modules.get("__main__"), "args", None)
    algorithms, datasets = (sys.modules.get(f"domainbed.{name}") for name in ("algorithms", "datasets"))
    if not (running_script() == "train" and isinstance(args, Namespace) and algorithms and datasets):
        return
    check_known(args, algorithms, datasets)
    overrides = parse_json(args.hparams, refuse_repeats=False)
    if not (values := check_hparams(args.algorithm, overrides)):
        return
    for name, value in overrides.items():
        if (
            isinstance(value, str)
            and name in known_to_host()
            and not isinstance(vars(values).get(name, ""), str)
        ):
            raise UserError(f"Hyperparameter {name} is the text {value!r}. Write it without quotes.")
    if steps := getattr(args, "steps", None) or getattr(getattr(datasets, args.dataset), "N_STEPS", None):
        values.schedule(Schedule(steps, steps, None))
    count = len(getattr(getattr(datasets, args.dataset), "ENVIRONMENTS", None) or ())
    val_envs = getattr(args, "val_envs", None) or []  # OoD-Bench's
    held_out = [*args.test_envs, *val_envs]
    if count and not len(held_out) == len(set(held_out) & set(range(count))) < count:
        flags = f"--test_envs is {args.test_envs}" + (f" and --val_envs is {val_envs}" if val_envs else "")
        raise UserError(
            f"{flags}. Give distinct numbers from 0 to {count - 1}, and leave one environment for training."
        )


def check_known(args: Namespace, algorithms: Any, datasets: Any) -> None:
    if not hasattr(algorithms, args.algorithm):
        if (ours := ALGORITHMS.get(args.algorithm)) and not ours.is_for_hosts:
            raise UserError(f"This checkout has no {args.algorithm}, and ours runs in `asgdro train` alone.")
        classes = {name: value for name, value in vars(algorithms).items() if isinstance(value, type)}
        unlisted = (name for name, kind in classes.items() if algorithms.Algorithm in kind.__mro__[1:])
        unknown = unknown_name("algorithm", args.algorithm, getattr(algorithms, "ALGORITHMS", unlisted))
        raise UserError(f"{unknown} {plugin_remedy()}")
    if not hasattr(datasets, args.dataset):
        raise unknown_name("data set", args.dataset, getattr(datasets, "DATASETS", ()))


def check_hparams(algorithm: str, given: Mapping[str, Any]) -> Algorithm | None:
    """Returns the algorithm if it is ours."""
    ours = hosted(algorithm)
    if not ours or belongs_to_host("domainbed.algorithms", algorithm):
        _warn_of_ignored(algorithm, given, ours or Supervised)
        return None
    check_names(algorithm, given)
    values = algorithm_from(ours, given)
    idle = (values.inert() | (Supervised.names() - ours.names())) & given.keys()
    if running_script() != "train":  # There the defaults come mixed with what a user set.
        idle -= known_to_host() | listed_in_host(ours).keys()
    if idle:
        warn_once(f"{algorithm} does not use {', '.join(sorted(idle))} with these settings.")
    return values


def _read_inside_the_host() -> set[str]:
    """The host draws the batches and sets the run's length itself."""
    names = {
        n
        for ours in for_hosts(ALGORITHMS.every()).values()
        for n in (*ours.names(), *ours.space_in_domainbed())
    }
    return names - Sampling.names() - Pacing.names() - {"score_selection_only", "scoring_precision"}


def check_names(algorithm: str, hparams: Mapping[str, Any]) -> None:
    """The host ignores a misspelt name, so one of our algorithms would quietly use the default."""
    for name in sorted(hparams.keys() - known_to_host() - _read_inside_the_host()):
        if name not in every_owner() and intended_name(name):
            raise unknown_hparam(name)
        warn_once(f"Neither {algorithm} nor DomainBed reads the hyperparameter {name!r}.")


def _warn_of_ignored(algorithm: str, overrides: Mapping[str, Any], counterpart: type[Algorithm]) -> None:
    """A sweep gives one object to all, so a name that only unlike algorithms read misleads nobody."""
    harmless = (_read_inside_the_host() - counterpart.names()) | Backbone.names() | Loading.names()
    for name in sorted(overrides.keys() - known_to_host() - harmless):
        guess = None if name in every_owner() else intended_name(name)
        hint = f" Did you mean {guess!r}?" if guess else ""
        warn_once(f"DomainBed's {algorithm} ignores the hyperparameter {name!r}, though it records it.{hint}")
