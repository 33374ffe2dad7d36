"""The data of a sweep's stored runs, against the data that is there now."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.data.spec import is_path
from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.hparams import parse_json
from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.records.run_folder import MANIFEST, RunFolder
from asgdro_plugin.records.sweep_folder import defaults_version_of, jobs_listed
from asgdro_plugin.training.fingerprint import Fingerprint
from asgdro_plugin.training.identity import GROUPING, READING, Identity, Origin, columns_of
from asgdro_plugin.training.job import Job
from asgdro_plugin.training.plan import Plan, plan

_SPLITTING = ("trial_seed", "test_envs", "holdout_fraction", "uda_holdout_fraction", "fold")


class Stored(NamedTuple):
    name: str
    origin: Origin
    identity: dict[str, Any]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)


def stem_of(folder: str) -> str:
    """What the draws and trials of one setting share, on any version of a named data set."""
    return re.sub(r"(_data-\w{8})?_draw\d+_trial\d+$", "", folder)


class History:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._fingerprints: dict[str, Fingerprint] = {}
        self._own: dict[str, str] = {}
        """The path of each of this launch's own data sets, by its fingerprint."""
        self._readings: list[Mapping[str, Any]] = []
        self.unnamed: dict[str, str] = {}
        """For the stem of each variant's jobs, what it would be without the variant's name."""
        self._moved: dict[str, str] = {}
        self._checked: dict[str, list[Stored]] = {}
        """For each named data set, the runs that were trained on other data."""

    @cached_property
    def stored(self) -> list[Stored]:
        found = []
        for folder in (RunFolder(file.parent) for file in sorted(self.root.glob(f"*/{MANIFEST}"))):
            with suppress(UserError):  # Its own job will name the damage.
                found.append(Stored(folder.path.name, Origin.of(folder), folder.identity()))
        return found

    def fingerprint(self, checked: Plan) -> Fingerprint:
        """Each data set is read once. That leaves its files' digests in the cache, for all its jobs."""
        own = {name: checked.hparams.get(name) for name in checked.dataset.settings.names()}
        key = repr([own, *(getattr(checked.job, name) for name in ("dataset", "data_dir", "began_at"))])
        key += repr([getattr(checked.job, name) for name in READING + GROUPING])
        if key not in self._fingerprints:
            self._fingerprints[key] = plan(replace(checked.job, trial_seed=0)).fingerprint()
        return self._fingerprints[key]

    def began_at(self, job: Job) -> str | None:
        """The first release named and seeded jobs by their data's path. Its sweeps go on doing so."""
        if DATASETS.get(job.dataset) or job.layout or not (path := Path(job.dataset).expanduser()).exists():
            return None
        here = str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)
        columns = columns_of(job.args)
        runs = [
            run for run in self.stored if run.origin.began_at and _reads_alike(run.origin.columns, columns)
        ]
        places, fitting = sorted({str(run.origin.began_at) for run in runs}), []
        for place in places:
            with suppress(UserError):
                there = replace(job, began_at=place, hparams=_limits_of(job), test_envs=None)
                own = [run for run in runs if run.origin.began_at == place]
                if self._agreeing(own, there) == own and plan(there).may_have_moved_from(place):
                    fitting.append(place)
        if fitting:
            return self._likeliest(fitting, here)
        # Where none of its jobs has started, only their list is there.
        is_listed = any(name.startswith(folder_name(f"{path.stem}_")) for name in jobs_listed(self.root))
        has_started = any(Path(place).stem == path.stem for place in places)
        return here if is_listed and not has_started and defaults_version_of(self.root) == 1 else None

    def _likeliest(self, places: list[str], here: str) -> str:
        """Their fingerprints may be of labels alone, which other pictures can share. Then names decide."""

        def likeness(place: str) -> int:
            return sum(takewhile(bool, map(eq, Path(place).parts[::-1], Path(here).parts[::-1])))

        place, *rivals = sorted(places, key=likeness, reverse=True)
        if (rivals and likeness(rivals[0]) == likeness(place)) or self._moved.setdefault(place, here) != here:
            others = rivals[0] if rivals else self._moved[place]
            raise UserError(
                f"This sweep's older runs cannot tell {here} from {place} and {others}, as they know labels "
                "and no pictures. Give the data its former name, or use a new --output_dir for other data."
            )
        if not likeness(place):
            warn_once(
                f"{here} is taken for {place}, which had the same labels. If it is not, use a new folder."
            )
        return place

    def stem(self, template: Job, checked: Plan) -> str:
        """What the folders of a job's draws and trials are called. Other data gets other folders."""
        job, is_old = checked.job, defaults_version_of(self.root) == 1
        name = Path(job.began_at or job.dataset).stem
        if checked.dataset.is_own and not job.began_at:
            self._own[short := self.fingerprint(checked).short] = job.dataset
            name, is_old = f"data-{short}", False
            self._readings.append(columns_of(job.args))
        held_out = "_test" + "-".join(map(str, job.test_envs)) if job.test_envs else ""

        def stem_for(title: str, job: Job) -> str:
            identity = Identity(job.args, {}, {} if is_old else checked.identity.weights)
            return folder_name(f"{name}_{title}{held_out}_{identity.digest(as_released=bool(job.began_at))}")

        stem = stem_for(job.algorithm, replace(template, variant=None))
        if job.variant:  # Bytes are what a file system limits.
            unnamed, stem = stem, stem_for(f"v-{job.variant.encode()[:40].decode(errors='ignore')}", template)
            self.unnamed[stem] = unnamed
        if any(run.startswith(folder_name(f"{stem}_draw")) for run in self._stale_runs(checked)):
            return f"{stem}_data-{self.fingerprint(checked).short}"
        return stem

    def shares_seeds(self, stem: str, *, usually: bool) -> bool:
        """Jobs that have begun keep the kind of seed that they began with."""
        return self._zero_seeds.get(stem_of(f"{stem}_draw0_trial0"), usually)

    @cached_property
    def _zero_seeds(self) -> dict[str, bool]:
        return {stem_of(run.name): not run.identity.get("seed") for run in self.stored}

    def _stale_runs(self, checked: Plan) -> list[str]:
        """An embedded data set cannot change, and an absent one cannot be checked."""
        job, dataset = checked.job, checked.dataset
        if dataset.is_own:  # Its name has its data, unless that changed between the launch and its start.
            named = (run for run in self.stored if run.name.startswith("data-") and not run.origin.began_at)
            return [run.name for run in named if not run.name.startswith(f"data-{run.origin.data.short}")]
        if dataset.name in DATASETS.built_in() and not dataset.folder:
            return []
        if (key := repr([dataset.name, job.data_dir])) not in self._checked:
            runs, self._checked[key] = [run for run in self.stored if run.origin.dataset == dataset.name], []
            with suppress(UserError):
                sound = {run.name for run in self._agreeing(runs, replace(job, download=False))}
                self._checked[key] = [run for run in runs if run.name not in sound]
        return [run.name for run in self._checked[key]]

    def _agreeing(self, runs: list[Stored], job: Job) -> list[Stored]:
        """Each is checked as it read the data, but only one for each trial that the first release split."""
        verdicts: dict[str, bool] = {}
        agreeing = []
        for run in runs:
            hparams = {
                n.removeprefix("hparams."): v for n, v in run.identity.items() if n.startswith("hparams.")
            }
            spec = DATASETS.get(job.dataset)
            own = {name: hparams[name] for name in hparams if name in (spec.settings.names() if spec else ())}
            own |= {name: hparams[name] for name in hparams.keys() & {"score_training_data"}}
            own |= {"defaults_version": hparams.get("defaults_version", 1)}  # It may decide a draw.
            flags = {name: run.identity[name] for name in _SPLITTING if name in run.identity}
            flags |= {name: run.origin.columns.get(name) for name in GROUPING}
            kind = run.origin.data[:2] if run.origin.data.examples else flags["trial_seed"]
            if (key := repr([own, kind, run.origin.columns, flags.get("fold")])) not in verdicts:
                given = json.dumps(parse_json(_limits_of(job)) | own)
                then = plan(replace(job, algorithm="ERM", hparams=given, **flags))
                if run.origin.data.examples:
                    verdicts[key] = self.fingerprint(then)[:2] == kind
                else:
                    verdicts[key] = run.origin.data.is_found_in(then.fingerprint())
            agreeing += [run] * verdicts[key]
        return agreeing

    def changes(self, jobs: list[Job]) -> Iterator[str]:
        """To be asked once the jobs are made."""
        stale = {(run.origin.dataset, run.name) for runs in self._checked.values() for run in runs}
        kept, paths = {job.began_at for job in jobs} - {None}, set(self._own.values())
        for name, origin, _ in self.stored:
            is_gone = paths and is_path(origin.dataset) and not Path(origin.dataset).exists()
            is_here = origin.data.short in self._own or origin.began_at in kept
            if not is_here and (origin.dataset in paths or is_gone) and origin.columns in self._readings:
                stale.add((origin.dataset, name))
        for dataset, count in sorted(Counter(dataset for dataset, _ in stale).items()):
            yield (
                f"The data has changed: {count:,} run(s) in {self.root} were trained on {dataset} when it "
                "had other inputs, labels, groups or splits. They are kept, but jobs start afresh on today's "
                "data, and a report shows the two apart."
            )


def _reads_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return all(first.get(name) == second.get(name) for name in READING)


def _limits_of(job: Job) -> str:
    """The hyperparameters that reading may need."""
    given = parse_json(job.hparams)
    return json.dumps(
        {n: v for n, v in given.items() if n == "infer_groups" or not traits_of(n).affects_results}
    )
