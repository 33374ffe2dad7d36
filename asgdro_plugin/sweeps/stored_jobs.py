"""The jobs that a sweep's folder holds already, found by their keys."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from asgdro_plugin.config.run_config import CUSTOM, GROUPING, READING, RunConfig
from asgdro_plugin.config.run_key import RunKey
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.runs.folder import MANIFEST, RunFolder
from asgdro_plugin.runs.manifest import Manifest, read_manifest
from asgdro_plugin.runs.plan import Plan
from asgdro_plugin.runs.sweep_manifest import SweepManifest
from asgdro_plugin.sweeps.defaults import SweepDefaults


class StoredJobs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.runs = _runs_in(root)
        """By the name of their folder."""
        # A job that saved nothing may not say which of its values were asked for.
        begun = (run.config for name, run in self.runs.items() if RunFolder(root / name).work())
        self.manifest = SweepManifest.read(root, begun)
        self.defaults = SweepDefaults(root, self.manifest)
        self.commits = {name: at for run in self.runs.values() for name, at in run.config.commits.items()}
        self._datasets = {run.config.dataset for run in self.runs.values()}
        self._fingerprints: dict[str, str] = {}
        self._indexes: dict[object, dict[RunKey, list[str]]] = {}
        self._names: dict[RunKey, str] = {}
        self._taken = {*self.runs, *self.manifest.keys}
        self._checks: dict[object, bool] = {}
        self._outdated: dict[str, str] = {}
        """The runs of a job whose data has changed since, each with the data's name."""

    def data_of(self, plan: Plan) -> str:
        """The ``data`` of a job's key. A named data set is read only where a stored run may be on another."""
        dataset = plan.dataset
        if dataset.is_custom:
            return self.fingerprint(plan)
        is_embedded = dataset.name in DATASETS.built_in() and not dataset.folder
        if dataset.name in self._datasets and not is_embedded:
            with suppress(UserError):  # Absent data cannot be checked. A launch will name it.
                return self.fingerprint(plan)
        return ""

    def fingerprint(self, plan: Plan) -> str:
        """Each data set is read once. That leaves its files' digests in the cache, for all its jobs."""
        config = plan.config
        hparams = [
            config.hparams.get(name) for name in (*sorted(plan.dataset.settings.names()), "infer_groups")
        ]
        place = config.flags.dataset, config.flags.data_dir, config.flags.layout
        source = repr([place, _columns(config), hparams])
        if source not in self._fingerprints:
            flags = replace(config.flags, trial_seed=0, download=False)
            self._fingerprints[source] = (
                replace(plan, config=replace(config, flags=flags)).fingerprint().short
            )
        return self._fingerprints[source]

    def name_of(self, key: RunKey, plan: Plan, label: str) -> str:
        """The job's folder: the one that has its key, or else a new one, called ``label`` if that is free."""
        if key not in self._names:
            candidates = self.like(plan).get(key.on_any_data, [])
            found = (name for name in candidates if self._is_on_data(name, key, plan))
            labels = (label if number == 1 else f"{label}_{number}" for number in count(1))
            name = next(found, None) or next(each for each in labels if each not in self._taken)
            self._names[key] = name
            self._taken.add(name)
        return self._names[key]

    def like(self, plan: Plan) -> dict[RunKey, list[str]]:
        """The folders of the plan's algorithm under their keys on any data, with finished ones first."""
        config, algorithm = plan.config, plan.config.flags.algorithm
        about = algorithm, plan.dataset.family, *config.weights
        if about not in self._indexes:
            keys = {name: key for name, key in self.manifest.keys.items() if key.algorithm == algorithm}
            for name, run in self.runs.items():
                if (run.config.flags.algorithm, run.config.dataset) == (algorithm, config.dataset):
                    keys[name] = RunKey.of(plan.comparable(run.config))
            names = sorted(keys, key=lambda name: not RunFolder(self.root / name).is_done)
            self._indexes[about] = grouped(names, lambda name: keys[name].on_any_data)
        return self._indexes[about]

    def _is_on_data(self, name: str, key: RunKey, plan: Plan) -> bool:
        run, listed = self.runs.get(name), self.manifest.keys.get(name)
        known = (run and run.data.short) or (listed and listed.data)
        if not key.data or known == key.data:
            return True
        if run is None:
            return not known
        if not run.data.examples and run.data_check:
            check = run.data_check, key.data
            if check not in self._checks:
                self._checks[check] = run.data_check(plan, plan.load())
            if self._checks[check]:
                return True
        if _may_be_edited(run.config, plan.config):
            self._outdated[name] = run.config.flags.dataset
        return False

    def changes(self) -> Iterator[str]:
        """Warnings of data that has changed, once every job has its name."""
        found = set(self._names.values())
        counts = Counter(dataset for name, dataset in self._outdated.items() if name not in found)
        for dataset, number in sorted(counts.items()):
            yield (
                f"The data has changed: {number:,} run(s) in {self.root} were trained on {dataset} when it "
                "had other inputs, labels, groups or splits. They are kept, but jobs start afresh on today's "
                "data, and a report shows the two apart."
            )


def folder_label(*parts: str) -> str:
    """Text that any file system takes. Bytes are what they limit."""
    short = (part.encode(errors="replace")[:40].decode(errors="ignore") for part in parts if part)
    return re.sub(r"[^\w-]+", "-", "_".join(short))


def _runs_in(root: Path) -> dict[str, Manifest]:
    runs = {}
    for file in sorted(root.glob(f"*/{MANIFEST}")):
        with suppress(UserError):  # Its own job will name the damage.
            if manifest := read_manifest(RunFolder(file.parent)):
                runs[file.parent.name] = manifest
    return runs


def _columns(config: RunConfig) -> list[object]:
    return [getattr(config.flags, name) for name in (*READING, *GROUPING) if name != "layout"]


def _may_be_edited(stored: RunConfig, present: RunConfig) -> bool:
    """Whether two versions of the data are of one data set, and not two that the user told apart."""
    if stored.dataset != CUSTOM:
        return True
    is_there = stored.flags.dataset == present.flags.dataset or not Path(stored.flags.dataset).exists()
    return is_there and _columns(stored) == _columns(present)
