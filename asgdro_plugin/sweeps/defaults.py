"""The defaults that a sweep's jobs take: those that it began with, for jobs that are added later too."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asgdro_plugin.algorithms.base.algorithm import Algorithm
from asgdro_plugin.algorithms.base.hparam_names import built_in_owners, read_by
from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.resolve import Defaults
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.runs import migration
from asgdro_plugin.runs.sweep_manifest import Precedent, SweepManifest

EACH_ALGORITHMS_OWN = {"sampler"}
"""Two algorithms that agree on these today need not have agreed before."""


class SweepDefaults:
    """It adds what it resolves to the manifest, which a launch then writes."""

    def __init__(self, root: Path, manifest: SweepManifest) -> None:
        self._root, self._manifest = root, manifest
        self._precedents = list(manifest.precedents)
        self._resolved: dict[str, Defaults] = {}
        self._declared_today = {name: owner.declared()[name] for name, owner in built_in_owners().items()}
        manifest.declared = self._declared_today | manifest.declared

    def of(self, algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any]) -> Defaults:
        """The first job on a family of data sets settles those of every built-in algorithm too."""
        if all(precedent.family != dataset.family for precedent in self._manifest.precedents):
            for other in ALGORITHMS.built_in().values():
                self._settled(other, dataset, steering)
        return self._settled(algorithm, dataset, steering)

    def _settled(
        self, algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any]
    ) -> Defaults:
        about = json.dumps([dataset.family, algorithm.__name__, steering], sort_keys=True)
        if about not in self._resolved:
            defaults = self._resolved[about] = self._as_it_began(algorithm, dataset, steering)
            self._manifest.precedents.append(
                Precedent.of(dataset.family, algorithm.__name__, steering, defaults)
            )
        return self._resolved[about]

    def _as_it_began(
        self, algorithm: type[Algorithm], dataset: DatasetSpec, steering: Mapping[str, Any]
    ) -> Defaults:
        """Where an earlier job and this one would share a default today, this one gets what that one got."""
        usual = migration.defaults_in_sweep(self._root, algorithm, dataset, steering)
        space, flags = dict(usual.space), usual.flags
        for name, reader in read_by(algorithm, dataset).items():
            # A plugin may have a name of ours, with a default of its own.
            is_declared = space[name] is reader.declared()[name] and space[name] == self._declared_today.get(
                name
            )
            if is_declared and name not in usual.incidental:
                space[name] = self._manifest.declared[name]
        alike = [precedent for precedent in self._precedents if precedent.family == dataset.family]
        # The most alike comes last, and so has the last word.
        alike.sort(key=lambda each: (each.steering == steering, each.algorithm == algorithm.__name__))
        for precedent in alike:
            if (theirs := ALGORITHMS.get(precedent.algorithm)) is None:
                continue
            now = migration.defaults_in_sweep(self._root, theirs, dataset, precedent.steering).space
            shared = precedent.names if theirs is algorithm else precedent.names - EACH_ALGORITHMS_OWN
            for name in shared & now.keys() & space.keys():
                if now[name] == usual.space[name]:
                    space[name] = precedent.choice(name, now[name])
            flags = precedent.flag_defaults or flags
        return Defaults(space, flags, usual.incidental)
