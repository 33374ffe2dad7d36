"""The runs under a folder, read for a report."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from asgdro_plugin.data.registry import DATASETS
from asgdro_plugin.data.spec import DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.algorithm import Algorithm
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.records.run_folder import DONE, MANIFEST, RESULTS, Record, RunFolder
from asgdro_plugin.records.scores import split_and_score
from asgdro_plugin.records.sweep_folder import find_runs
from asgdro_plugin.seeding import has_sweep_seed
from asgdro_plugin.training.identity import Identity, Origin

log = logging.getLogger(__name__)
REQUIRED_ARGS = {"dataset", "algorithm", "trial_seed", "hparams_seed", "test_envs"}
STANDARD_METRICS = ("acc", "worst_group_acc")
INFERRED, ON_VALIDATION = "inferred groups", "trained on validation data"
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    records: list[Record]
    origin: Origin
    dataset: str
    """Its table in a report."""
    remarks: tuple[str, ...] = ()

    @property
    def variant(self) -> str:
        """What tells its row from the others."""
        named = self.args.get("variant")
        remarks = [*[INFERRED] * (INFERRED in self.marks and not named), *self.remarks]
        return " ".join([named or self.args["algorithm"], *(f"({remark})" for remark in remarks)])

    @property
    def marks(self) -> list[str]:
        """What a reader must know of its row, whatever that is called."""
        is_fitted = self.algorithm and self.algorithm.trains_on_validation
        return [INFERRED] * bool(self.hparams.get("infer_groups")) + [ON_VALIDATION] * bool(is_fitted)

    @cached_property
    def title(self) -> str:
        """Its row in a table."""
        return " ".join([self.variant, *(f"({m})" for m in self.marks if f"({m})" not in self.variant)])

    def remarked(self, remark: str) -> "Run":
        return replace(self, remarks=(*self.remarks, remark))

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
        return Identity(self.args, self.hparams, self.origin.weights, self.origin.data)

    @property
    def algorithm(self) -> type[Algorithm] | None:
        """None for DomainBed's own and for a plugin's, since a report loads neither."""
        return ALGORITHMS.built_in().get(self.args["algorithm"])

    @property
    def is_pruned(self) -> bool:
        return bool(self.records[-1].get("pruned"))

    @property
    def why_only_validation_selects(self) -> str | None:
        if self.args.get("fresh_trial"):
            return "its search was won on the training domains' validation data"
        if self.args.get("prune") or self.is_pruned:
            return "it was pruned on validation scores, which would bias that rule"
        return (
            "score_selection_only left out the scores that it reads" if _is_lazy(self.records[-1]) else None
        )

    def worst_group_size(self, record: Record, metric: str) -> int | None:
        """Of the test group that this record scores worst on, if the run counted it. WILDS does so itself."""
        split = split_and_score(record, metric)[0]
        accuracies = record.get(f"{split}_group_accs") or record.get(f"{split}_inferred_group_accs")
        if not accuracies:
            return None
        worst = min(accuracies, key=accuracies.get)
        counted = self.folder.manifest() if self.origin.dataset else {}
        size = record.get(f"{split}_count_{worst}") or counted.get(f"{split}_group_sizes", {}).get(worst)
        return size and int(size)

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
        if _is_lazy(last):
            return list(last.get("environments", ()))
        numbers = [str(i) for i in takewhile(lambda i: f"env{i}_out_acc" in last, count())]
        known = DATASETS.built_in().get(self.args["dataset"])
        names = last.get("environments") or (known and known.environments) or numbers
        return list(names) if len(names) == len(numbers) else numbers


def load_runs(root: Path) -> tuple[list[Run], dict[Path, str]]:
    """The runs that can be read, and for each other folder a phrase that says why not."""
    runs, left_out = [], {}
    for folder in find_runs(root):
        attempts = _attempts(folder.read_records(warns=folder.is_done))
        if reason := _why_unreadable(folder, attempts):
            left_out[folder.path] = reason
        else:
            runs.append(Run(folder, attempts[-1], _origin(folder), attempts[-1][-1]["args"]["dataset"]))
    if not runs and not left_out:
        raise UserError(f"There are no runs under {root}. Give the --output_dir of a run or a sweep.")
    return runs, left_out


def _is_lazy(record: Record) -> bool:
    """DomainBed records any name that it is given, and obeys none of ours."""
    return bool(record.get("hparams", {}).get("score_selection_only")) and "selection_keys" in record


def _origin(folder: RunFolder) -> Origin:
    try:
        return Origin.of(folder)
    except UserError:
        log.warning("The %s of %s is damaged, so its data cannot be checked.", MANIFEST, folder.path)
        return Origin()


def _attempts(records: list[Record]) -> list[list[Record]]:
    """DomainBed appends when a job is run again."""
    attempts: list[list[Record]] = []
    for record in records:
        last = attempts[-1][-1] if attempts else None
        if last is None or record["step"] <= last["step"]:
            attempts.append([])
        attempts[-1].append(record)
    return attempts


def _why_unreadable(folder: RunFolder, attempts: list[list[Record]]) -> str | None:
    args = attempts[-1][-1]["args"] if attempts else {}
    if "real_test_envs" in args:
        return "comes from a fork of the SWAD family, which keeps its final scores in its own log"
    if not (attempts and folder.is_done) or _is_cut_off(folder, attempts):
        return "is unfinished"
    if missing := REQUIRED_ARGS - args.keys():
        return f"does not record its {min(missing)}"
    if args.get("val_envs"):
        return "was made with OoD-Bench's --val_envs, a rule that only that fork's collect_results applies"
    if _is_lazy(attempts[-1][-1]):
        return None
    domains = [f"env{i}_out_acc" for i in takewhile(lambda i: f"env{i}_out_acc" in attempts[-1][-1], count())]
    needed = [*domains, *(f"env{i}_in_acc" for i in args["test_envs"])] if domains else ["selection_keys"]
    lacking = next((key for record in attempts[-1] for key in needed if key not in record), None)
    return lacking and f"has a record without {lacking}"


def _is_cut_off(folder: RunFolder, attempts: list[list[Record]]) -> bool:
    """DomainBed leaves an old `done` in place when it is run again. Only its records have mem_gb."""
    *earlier, last = (attempt[-1] for attempt in attempts)
    if "mem_gb" not in last:
        return False
    if steps := last["args"].get("steps"):
        return bool(last["step"] + 1 < steps)
    alike = [r for r in earlier if all(r["args"].get(n) == last["args"].get(n) for n in ("steps", "dataset"))]
    if last["step"] < max((record["step"] for record in alike), default=0):
        return True
    known = DATASETS.built_in().get(last["args"].get("dataset"))
    done, results = ((folder.path / name).stat().st_mtime for name in (DONE, RESULTS))
    return bool(last["step"] + 1 != (known or DatasetSpec).steps and done + 1 < results)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
