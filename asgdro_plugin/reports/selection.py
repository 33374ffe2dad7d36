"""The rules that choose one record from all of a trial's runs. DomainBed's three break ties as it does."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.training.records import Record, domain_key
from asgdro_plugin.training.selection import selected_record, validation_score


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
            "trial_seed": self.run.key.trial.trial_seed,
            "hparams_seed": self.run.key.draw,
            "step": self.record["step"],
            "hparams": dict(self.run.config.hparams),
            "run": str(self.run.folder.path),
            "checkpoint": self.checkpoint and str(self.checkpoint),
        }


Rule = Callable[[Sequence[Run], int], Iterable[Pick]]
"""From the runs of one setting that hold out a domain, to the records that may be chosen."""


def _alone(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if len(run.key.test_envs) == 1]


def _training_domain(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    for run in _alone(runs):
        keys = [domain_key(i, "out") for i in range(len(run.environments)) if i != test_env]
        scores = np.mean([[record[key] for key in keys] for record in run.records], axis=1)
        best = int(scores.argmax())
        yield Pick(run, run.records[best], float(scores[best]))


def _oracle(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    for run in _alone(runs):
        yield Pick(run, run.records[-1], run.records[-1][domain_key(test_env, "out")])


def _leave_one_out(runs: Sequence[Run], test_env: int) -> Iterator[Pick]:
    scores: dict[int, dict[int, float]] = defaultdict(dict)  # By step, then by the other held-out domain.
    for run in runs:
        if len(run.key.test_envs) == 2:
            (other,) = set(run.key.test_envs) - {test_env}
            for record in run.records:
                scores[record["step"]][other] = record[domain_key(other, "in")]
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


def _rank_in_ties(run: Run) -> tuple[int, str]:
    """Ties between a grid's points go by what was asked, so that the winner never depends on a default."""
    return run.key.draw, json.dumps([run.config.overrides, run.config.conditions], sort_keys=True)


def select(rule: str, runs: Sequence[Run], test_env: int = -1) -> Pick | None:
    """The best record of one trial. Ties go to the earliest step, and to the highest ``hparams_seed``."""
    by_setting = grouped((run for run in runs if not run.is_pruned), lambda run: run.setting)
    settings = sorted(by_setting.values(), key=lambda alike: _rank_in_ties(alike[0]), reverse=True)
    picks = (pick for alike in settings for pick in RULES[rule](alike, test_env))
    return max(picks, key=lambda p: -np.inf if np.isnan(p.validation) else p.validation, default=None)
