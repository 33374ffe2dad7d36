"""Checks on the flags of the host's training script, made before it loads any data."""

import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from asgdro_plugin.data.samplers import Sampling
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.errors import UserError, unknown_name, warn_once
from asgdro_plugin.hosts.domainbed.support import belongs_to_host, running_script, source_names
from asgdro_plugin.hparams import draw, parse_json
from asgdro_plugin.hub import Backbone
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.algorithms.supervised import Supervised
from asgdro_plugin.methods.flat_names import every_owner, intended_name, unknown_hparam
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.methods.schedule import Pacing, Schedule
from asgdro_plugin.registry import plugin_remedy


def check_script_flags() -> None:
    """Only a run that would have failed anyway, or one of our algorithms, is ever refused."""
    args = getattr(sys.modules.get("__main__"), "args", None)
    algorithms, datasets = (sys.modules.get(f"domainbed.{name}") for name in ("algorithms", "datasets"))
    if not (running_script() == "train" and isinstance(args, Namespace) and algorithms and datasets):
        return
    if not hasattr(algorithms, args.algorithm):
        unknown = unknown_name("algorithm", args.algorithm, getattr(algorithms, "ALGORITHMS", ()))
        raise UserError(f"{unknown} {plugin_remedy()}")
    if not hasattr(datasets, args.dataset):
        raise unknown_name("data set", args.dataset, getattr(datasets, "DATASETS", ()))
    overrides = parse_json(args.hparams, refuse_repeats=False)
    ours = ALGORITHMS.get(args.algorithm)
    if not ours or belongs_to_host("domainbed.algorithms", args.algorithm):
        _warn_of_ignored(args.algorithm, overrides, ours or Supervised)
        return
    check_names(args.algorithm, overrides)
    values = ours.of({**draw(ours.space(), 0, 0), **overrides})
    if ignored := sorted((values.inert() | (Supervised.names() - ours.names())) & overrides.keys()):
        warn_once(f"{args.algorithm} does not use {', '.join(ignored)} with these settings.")
    for name, value in overrides.items():
        if (
            isinstance(value, str)
            and name in _hosts_names()
            and not isinstance(vars(values).get(name, ""), str)
        ):
            raise UserError(f"Hyperparameter {name} is the text {value!r}. Write it without quotes.")
    if steps := getattr(args, "steps", None) or getattr(getattr(datasets, args.dataset), "N_STEPS", None):
        values.schedule(Schedule(steps, steps, None))
    count = len(getattr(getattr(datasets, args.dataset), "ENVIRONMENTS", None) or ())
    held_out = set(args.test_envs) & set(range(count))
    if count and not len(args.test_envs) == len(held_out) < count:
        raise UserError(
            f"--test_envs is {args.test_envs}. Give distinct numbers from 0 to {count - 1}, "
            "and leave one environment for training."
        )


def _hosts_names() -> frozenset[str]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("domainbed.")]
    return frozenset().union(*map(source_names, modules))


def _read_inside_the_host() -> set[str]:
    """The host draws the batches and sets the run's length itself."""
    names = {n for ours in ALGORITHMS.every().values() for n in (*ours.names(), *ours.space_in_domainbed())}
    return names - Sampling.names() - Pacing.names()


def check_names(algorithm: str, hparams: Mapping[str, Any]) -> None:
    """The host ignores a misspelt name, so one of our algorithms would quietly use the default."""
    for name in sorted(hparams.keys() - _hosts_names() - _read_inside_the_host()):
        if name not in every_owner() and intended_name(name):
            raise unknown_hparam(name)
        warn_once(f"Neither {algorithm} nor DomainBed reads the hyperparameter {name!r}.")


def _warn_of_ignored(algorithm: str, overrides: Mapping[str, Any], counterpart: type[Algorithm]) -> None:
    """A sweep gives one object to all, so a name that only unlike algorithms read misleads nobody."""
    harmless = (_read_inside_the_host() - counterpart.names()) | Backbone.names() | Loading.names()
    for name in sorted(overrides.keys() - _hosts_names() - harmless):
        guess = None if name in every_owner() else intended_name(name)
        hint = f" Did you mean {guess!r}?" if guess else ""
        warn_once(f"DomainBed's {algorithm} ignores the hyperparameter {name!r}, though it records it.{hint}")
