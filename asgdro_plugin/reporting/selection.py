"""The rules that choose one record from all of a trial's runs. DomainBed's three break ties as it does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asgdro_plugin.records.run_folder import Record
from asgdro_plugin.records.scores import selected_record, validation_score
from asgdro_plugin.reporting.runs import Run, grouped


class Pick(NamedTuple):
    run: Run
    record: Record
    validation: float

    @property
    def checkpoint(self) -> Path | None:
        records = self.run.records
        is_selected = "selection_keys" in self.record and selected_record(records) is self.record
        return self.run.folder.checkpoint_of(
            self.record["step"], is_selected=is_selected, is_last=self.record is records[-1]
        )

    def details(self) -> dict[str, Any]:
        return {
            "trial_seed": self.run.args["trial_seed"],
            "hparams_seed": self.run.args["hparams_seed"],
            "step": self.record["step"],
            "hparams": self.run.hparams,
            "run": str(self.run.folder.path),
            "checkpoint": self.checkpoint and str(self.checkpoint),
        }


Rule = Callable[[Sequence[Run], int], Iterable[Pick]]
"""From the runs of one setting that hold out a domain, to the records that may be chosen."""


def _alone(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if len(run.args["test_envs"]) == 1]


def _training_domain(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    for run in _alone(runs):
        keys = [f"env{i}_out_acc" for i in range(len(run.environments)) if i != test_env]
        scores = np.mean([[record[key] for key in keys] for record in run.records], axis=1)
        best = int(scores.argmax())
        yield Pick(run, run.records[best], float(scores[best]))


def _oracle(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    for run in _alone(runs):
        yield Pick(run, run.records[-1], run.records[-1][f"env{test_env}_out_acc"])


def _leave_one_out(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    scores: dict[int, dict[int, float]] = defaultdict(dict)  # By step, then by the other held-out domain.
    for run in runs:
        if len(run.args["test_envs"]) == 2:
            (other,) = set(run.args["test_envs"]) - {test_env}
            for record in run.records:
                scores[record["step"]][other] = record[f"env{other}_in_acc"]
    for run in _alone(runs):
        for record in run.records:
            found = scores.get(record["step"], {})
            if found and len(found) == len(run.environments) - 1:
                yield Pick(run, record, float(np.sum([found[i] for i in sorted(found)]) / len(found)))


def _validation(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    return (Pick(run, record, validation_score(record)) for run in runs for record in run.records)


DOMAIN_RULES: dict[str, Rule] = {
    "training_domain": _training_domain,
    "leave_one_out": _leave_one_out,
    "oracle": _oracle,
}
RULES = {**DOMAIN_RULES, "validation": _validation}


def select(rule: str, runs: Sequence[Run], test_env: int = -1) -> Pick | None:
    """The best record of one trial. Ties go to the earliest step, and to the highest ``hparams_seed``."""
    by_setting = grouped((run for run in runs if not run.is_pruned), lambda run: run.identity.setting)
    settings = sorted(by_setting, reverse=True)
    picks = (pick for setting in settings for pick in RULES[rule](by_setting[setting], test_env))
    return max(picks, key=lambda p: -np.inf if np.isnan(p.validation) else p.validation, default=None)
