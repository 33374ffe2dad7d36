"""A sweep's folder and a user's sweep file, in today's format."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.hparam_names import todays_defaults
from asgdro_plugin.config.distributions import Choice, draw
from asgdro_plugin.config.resolve import Defaults
from asgdro_plugin.config.run_config import RunConfig, steering_in
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.migration import defaults
from asgdro_plugin.runs.migration.runs import VERSION, family_of
from asgdro_plugin.seeding import seed_hash

JOB_LIST, VERSION_FILE = ".jobs", ".defaults_version"


def sweep(content: dict[str, Any] | None, root: Path, stored: Iterable[RunConfig]) -> dict[str, Any] | None:
    """The content of a ``.sweep.json``. For a sweep of format 1, which has none, it comes from its runs."""
    # CMNIST's draw is the one unrecorded value that was no default by the end of format 1.
    declared = {name: [value, None] for name, value in defaults.UNRECORDED.items() if name != "cmnist_draw"}
    if content is not None:
        completed = [each | {"values": defaults.completed(each["values"])} for each in content["precedents"]]
        return content | {"precedents": completed, "declared": declared | content["declared"]}
    if not (root / JOB_LIST).exists():
        return None
    precedents: dict[str, dict[str, Any]] = {}
    for config in stored:
        steering = (
            steering_in(config.asked) | split_sweep_hparams(json.loads(config.flags.hparams or "{}"))[1]
        )
        about = {
            "family": family_of(vars(config.flags), config.hparams),
            "algorithm": config.flags.algorithm,
            "steering": steering,
            "flags": config.flag_defaults._asdict() if config.flag_defaults else None,
        }
        # It kept no distributions, so today's serve for further draws. A rate's follows its default.
        precedent = precedents.setdefault(
            repr(about), about | {"values": {}, "distributions": None, "draws": {}}
        )
        precedent["values"] = config.defaulted | precedent["values"]
        seed = seed_hash(config.flags.hparams_seed, config.flags.trial_seed)
        for name in sorted(config.drawn & config.counted.keys()):
            if [seed, config.hparams[name]] not in (draws := precedent["draws"].setdefault(name, [])):
                draws.append([seed, config.hparams[name]])
    return {
        "keys": {},
        "latest": (root / JOB_LIST).read_text("utf-8").split(),
        "declared": declared,
        "precedents": list(precedents.values()),
    }


def split_sweep_hparams(hparams: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A sweep file's hyperparameters, and what else among them steers ``defaults_in_sweep``."""
    version = hparams.get(VERSION)
    if version not in (None, 1, 2):
        raise UserError(f"{VERSION} is {version!r}. Remove it, and state the values that you want.")
    others = {name: value for name, value in hparams.items() if name != VERSION}
    return others, {VERSION: version} if version else {}


def defaults_in_sweep(
    root: Path, algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any]
) -> Defaults:
    """Today's defaults, unless the sweep's file or its folder of format 1 says version 1."""
    if (steering.get(VERSION) or _version_of(root)) != 1:
        return todays_defaults(algorithm, dataset, steering_in(steering))
    space = {**dataset.space, **defaults.VERSION_1.get(dataset.family, {})}
    usual = todays_defaults(algorithm, replace(dataset, space=space), None)
    declared = algorithm.declared()
    space = {
        name: Choice(defaults.UNRECORDED[name])
        if name in defaults.UNRECORDED and choice is declared.get(name)
        else choice
        for name, choice in usual.space.items()
    }
    if defaults.normalises_domains_apart(dataset.family, draw(space) | dict(steering)):
        space["batch_norm"] = Choice("per_group")
    return usual._replace(space=space)


def _version_of(root: Path) -> int:
    if (root / VERSION_FILE).exists():
        return 1 if (root / VERSION_FILE).read_bytes().strip() == b"1" else 2
    return 1 if (root / JOB_LIST).exists() else 2
