"""Which runs go into a submission, and which rules of a standard submission they break."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from asgdro_plugin.algorithms.base.hparam_names import traits_of
from asgdro_plugin.datasets.wilds.recipes import RECIPES, Recipe
from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.datasets import by_data, grouping_of
from asgdro_plugin.reports.leaderboard.layout import replicates_of
from asgdro_plugin.reports.runs import ON_VALIDATION, Run, load_runs
from asgdro_plugin.training.selection import selected_record, validation_score


@dataclass
class Entries:
    algorithm: str = ""
    runs: dict[str, dict[str, Run]] = field(default_factory=dict)
    """By data set, then by replicate."""
    left_out: list[str] = field(default_factory=list)
    not_standard: list[str] = field(default_factory=list)


def choose_entries(roots: Sequence[Path], algorithm: str | None) -> Entries:
    entries = Entries()
    runs = {}
    for root in roots:
        finished, left_out = load_runs(root)
        entries.left_out += [f"{path}: it {reason}." for path, reason in left_out.items()]
        runs.update({run.folder.path.resolve(): run for run in finished})
    eligible = []
    for run in by_data(list(runs.values()), []):
        if reason := _why_ineligible(run):
            entries.left_out.append(f"{run.folder.path}: {reason}")
        else:
            eligible.append(run)
    by_algorithm = grouped(eligible, lambda run: str(run.key.variant or run.key.algorithm))
    if not by_algorithm:
        reasons = " ".join(entries.left_out[:3])
        raise UserError(f"No run can be submitted. {reasons} Train on a data set that has a leaderboard.")
    if algorithm is None and len(by_algorithm) > 1:
        raise UserError(f"A submission is for one method. Choose an --algorithm: {', '.join(by_algorithm)}.")
    entries.algorithm = match_name("algorithm", algorithm or next(iter(by_algorithm)), by_algorithm)
    for dataset, of_dataset in grouped(
        by_algorithm[entries.algorithm], lambda run: run.args["dataset"]
    ).items():
        chosen = entries.runs[dataset] = _one_per_replicate(of_dataset)
        reason = "other hyperparameters have more replicates, or validate better."
        entries.left_out += [
            f"{run.folder.path}: {reason}" for run in of_dataset if run not in chosen.values()
        ]
        entries.not_standard += _broken_rules(RECIPES[dataset], chosen)
    return entries


def _experiment(run: Run) -> tuple[Hashable, ...]:
    return run.dataset, grouping_of(run), run.key.point


def _replicate(run: Run) -> str:
    return f"fold:{run.args['fold']}" if run.args.get("fold") else f"seed:{run.config.replicate}"


def _why_ineligible(run: Run) -> str | None:
    recipe = RECIPES.get(run.args["dataset"])
    if recipe is None or not recipe.replicates:
        return f"{run.args['dataset']} has no WILDS leaderboard."
    if run.is_pruned:
        return "it was pruned."
    if ON_VALIDATION in run.marks:
        return "it trained on validation data, which the leaderboard forbids."
    if run.has_offsets:
        return "its class offsets were fitted on validation data, which the leaderboard forbids."
    if _replicate(run) not in replicates_of(recipe):
        return f"it is {_replicate(run)}, and the scorer reads seeds 0 to {recipe.replicates - 1} only."
    if not run.folder.predictions.exists():
        return f"it has no {run.folder.predictions.name}."
    return None


def _one_per_replicate(runs: Sequence[Run]) -> dict[str, Run]:
    """The configuration with the most replicates, then the best mean validation score. Others fill gaps."""

    def merit(same: list[Run]) -> tuple[int, float]:
        return len(same), fmean(validation_score(selected_record(run.records)) for run in same)

    chosen: dict[str, Run] = {}
    for same in sorted(grouped(runs, _experiment).values(), key=merit, reverse=True):
        for replicate, (run, *twins) in grouped(same, _replicate).items():
            if twins:
                raise UserError(
                    f"{run.folder.path} and {twins[0].folder.path} are both {replicate} with the same "
                    "hyperparameters. Pass only one of them."
                )
            chosen.setdefault(replicate, run)
    return dict(sorted(chosen.items()))


def _broken_rules(recipe: Recipe, chosen: dict[str, Run]) -> Iterator[str]:
    if missing := [replicate for replicate in replicates_of(recipe) if replicate not in chosen]:
        yield f"{recipe.name}: it needs {recipe.replicates} replicates, and lacks {', '.join(missing)}."
    configurations = grouped(chosen.values(), lambda run: _experiment(run)[1:])
    usual = max(configurations.values(), key=len)
    # Predictions go by position, so the order of the examples counts too, where a run knows it.
    known = next((run.data.order for run in chosen.values() if run.data.order), "")
    copies = grouped(
        chosen.values(), lambda r: (r.dataset, "" if recipe.has_folds else r.data.order or known)
    )
    usual_copy = max(copies.values(), key=len)
    for run in chosen.values():
        hparams = dict(run.config.hparams)
        reasons = []
        if run not in usual:
            reasons.append(f"its settings differ from those of {usual[0].folder.path}, so it is no replicate")
        if run not in usual_copy:
            reasons.append(f"its examples, labels or groups differ from those of {usual_copy[0].folder.path}")
        if any("test" in key for key in run.records[-1]["selection_keys"]):
            reasons.append("it was selected on test data")
        if hparams.get("domain_tokens") == "batch":
            reasons.append("its predictions use statistics of the test batch. Use domain_tokens train_mean")
        if _model(hparams) != _model(dict(recipe.wilds)):
            reasons.append(
                f"its model is {_model(hparams)}, not WILDS' {_model(dict(recipe.wilds))}. "
                "Declare that: other pretrained weights may count as outside data"
            )
        yield from (f"{run.folder.path}: {reason}." for reason in reasons)


def _model(hparams: dict[str, object]) -> str:
    name = " and ".join(str(value) for key, value in hparams.items() if value and traits_of(key).may_be_path)
    return name + ("" if hparams.get("pretrained", True) else " from scratch")
