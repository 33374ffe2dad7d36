"""The runs under a folder, read for a report."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.records.run_folder import Record, RunFolder
from asgdro_plugin.records.sweep_folder import find_runs
from asgdro_plugin.seeding import has_sweep_seed
from asgdro_plugin.training.identity import Identity

REQUIRED_ARGS = {"dataset", "algorithm", "trial_seed", "hparams_seed", "test_envs"}
STANDARD_METRICS = ("acc", "worst_group_acc")
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    records: list[Record]
    remark: str = ""

    @property
    def title(self) -> str:
        """Its row in a report."""
        return f"{self.args['algorithm']}{self.remark}"

    @property
    def args(self) -> dict[str, Any]:
        args: dict[str, Any] = self.records[-1]["args"]
        return args

    @property
    def hparams(self) -> dict[str, Any]:
        return dict(self.records[-1].get("hparams", {}))

    @property
    def headline(self) -> list[str]:
        return list(self.records[-1].get("headline", STANDARD_METRICS))

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.args, self.hparams)

    @property
    def algorithm(self) -> type[Algorithm] | None:
        """None for DomainBed's own and for a plugin's, since a report loads neither."""
        return ALGORITHMS.built_in().get(self.args["algorithm"])

    def reads(self, hparam: str) -> bool:
        """DomainBed records a sweep's values for all its algorithms. Only ours count skipped steps."""
        is_ours = not self.records[-1].keys().isdisjoint({"skipped", "skipped_steps"})
        return hparam in self.hparams and (hparam in self.algorithm.names() if self.algorithm else is_ours)

    @cached_property
    def trial(self) -> tuple[int, int, str]:
        """Runs of one trial compete. With fixed splits, a hand-picked seed or a fold makes another trial."""
        if self.environments:
            return self.args["trial_seed"], 0, ""
        seed = 0 if has_sweep_seed(self.args) else self.args["seed"]
        return self.args["trial_seed"], seed, self.args.get("fold") or ""

    @cached_property
    def environments(self) -> list[str]:
        """The domains' names, or none for a data set with fixed splits."""
        last = self.records[-1]
        numbers = [str(i) for i in takewhile(lambda i: f"env{i}_out_acc" in last, count())]
        known = DATASETS.built_in().get(self.args["dataset"])
        names = last.get("environments") or (known and known.environments) or numbers
        return list(names) if len(names) == len(numbers) else numbers


def load_runs(root: Path) -> tuple[list[Run], list[RunFolder]]:
    """The finished runs, and the folders of the others."""
    finished, unfinished = [], []
    for folder in find_runs(root):
        records = folder.read_records() if folder.is_done else []
        if records and records[-1]["args"].keys() >= REQUIRED_ARGS:
            # DomainBed appends when a job is run again. Only the last attempt finished.
            restarts = [i for i in range(1, len(records)) if records[i]["step"] <= records[i - 1]["step"]]
            finished.append(Run(folder, records[max(restarts, default=0) :]))
        else:
            unfinished.append(folder)
    if not finished and not unfinished:
        raise UserError(f"There are no runs under {root}. Give the --output_dir of a run or a sweep.")
    return list(_marked(finished)), unfinished


def _marked(runs: list[Run]) -> Iterator[Run]:
    """Runs on older defaults get a row of their own, where there are also some on today's."""
    revised = [run for run in runs if run.hparams.get("defaults_version", 1) > 1]
    rows = {(run.args["dataset"], run.title) for run in revised}
    with_new_models = {run.args["dataset"] for run in revised if "backbone_preprocessing" in run.hparams}
    for run in runs:
        dataset, is_older = run.args["dataset"], run.hparams.get("defaults_version", 1) == 1
        differs = (dataset, run.title) in rows or (dataset in with_new_models and "backbone" in run.hparams)
        yield replace(run, remark=" (defaults 1)") if is_older and differs else run


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
