"""One job of a sweep."""

import json
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.models.hub import PINNED, split_revision


@dataclass(frozen=True)
class SweepJob:
    config: RunConfig
    key: RunKey
    pinned: frozenset[str] = frozenset()
    """The hyperparameters and flags for which the sweep keeps another default than today's."""

    @property
    def folder(self) -> Path:
        return self.config.flags.output_dir

    def as_command(self) -> str:
        """The ``asgdro train`` command that trains the same run."""
        config, flags = self.config, self.config.flags
        stated = parse_json(flags.hparams) | {
            n: config.hparams[n] for n in self.pinned & config.hparams.keys()
        }
        stated |= {n: config.pinned[n] for n in stated.keys() & config.hparams.keys() if _may_move(config, n)}
        flags = replace(flags, hparams=json.dumps(stated, sort_keys=True) if stated else None)
        if config.flag_defaults and config.hparams.get("epochs") is None:
            kept: dict[str, Any] = config.flag_defaults._asdict()
            unset = [name for name in self.pinned & {"steps", "checkpoint_freq"} if not getattr(flags, name)]
            flags = replace(flags, **{name: kept[name] for name in unset})
        if "groupby" in self.pinned:
            flags = replace(flags, groupby=config.groupby)
        words = ["asgdro", "train"]
        for name, value in flags.flags_given().items():
            if value is True:
                words.append(f"--{name}")
            elif isinstance(value, tuple):
                words += [f"--{name}", *map(str, value)] if value else []
            elif str(value).startswith("-"):
                words.append(f"--{name}={value}")
            else:
                words += [f"--{name}", str(value)]
        return shlex.join(words)


def _may_move(config: RunConfig, name: str) -> bool:
    """Whether the hyperparameter names a model that may mean another commit elsewhere."""
    at_commit = config.pinned[name]
    return bool(at_commit != config.hparams[name] and split_revision(at_commit)[1] not in PINNED.values())
