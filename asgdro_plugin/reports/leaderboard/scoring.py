"""Scoring a submission as WILDS' ``examples/evaluate.py`` does, and finding what makes it no real entry."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.metrics import metric_named
from asgdro_plugin.datasets.wilds.folders import check_folder, open_dataset, split_rows, split_sizes
from asgdro_plugin.datasets.wilds.recipes import Recipe
from asgdro_plugin.datasets.wilds.scores import official_scores
from asgdro_plugin.datasets.wilds.sizes import unofficial_sizes
from asgdro_plugin.errors import UserError
from asgdro_plugin.grouping import grouped
from asgdro_plugin.reports.leaderboard.check import Submission, parse_predictions
from asgdro_plugin.reports.leaderboard.layout import fold_of, prediction_file, replicates_of


class Score(NamedTuple):
    """An official metric's mean and sample standard deviation over the replicates. None is undefined."""

    dataset: str
    split: str
    metric: str
    mean: float | None
    std: float | None
    replicates: int


@dataclass
class Verdict:
    scores: list[Score] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """Why the submission should not be sent, each with its remedy."""


class _File(NamedTuple):
    split: str
    replicate: str
    predictions: bytes
    official: dict[str, float | None]


def judge(submission: Submission, data_dir: Path | None) -> Verdict:
    """Score the files that there are."""
    verdict = Verdict()
    if missing := submission.missing():
        verdict.faults.append(f"It is incomplete: {'; '.join(missing)}. Train those and resubmit.")
    with progress.task("Scoring", len(submission.files)) as advance:
        for recipe in submission.recipes:
            remembered = submission.notes.get("data_dirs", {}).get(recipe.name)
            files, other_sizes = _read(submission, recipe, data_dir or (remembered and Path(remembered)))
            verdict.scores += _scores(recipe, files)
            verdict.faults += [f"{other_sizes} Train on the whole data set."] if other_sizes else []
            verdict.faults += _identical_replicates(recipe, files)
            advance(len(files))
    return verdict


def _read(submission: Submission, recipe: Recipe, data_dir: Path | None) -> tuple[list[_File], str | None]:
    """A data set's files with their scores, and how its splits differ from the official ones."""
    check_folder(recipe, data_dir, remedy="Give the folder that holds it as --data_dir.")
    files, other_sizes = [], None
    for fold, replicates in grouped(replicates_of(recipe), fold_of).items():
        dataset = open_dataset(recipe, data_dir, fold=fold)
        other_sizes = other_sizes or unofficial_sizes(recipe, fold, split_sizes(dataset))
        for split in recipe.scored_splits:
            rows = split_rows(dataset, split)
            for replicate in replicates:
                if (name := prediction_file(recipe.name, split, replicate)) in submission.files:
                    predictions = _predictions(name, submission.content(name), dataset, len(rows))
                    official = official_scores(recipe, dataset, rows, predictions)
                    files.append(_File(split, replicate, predictions.numpy().tobytes(), official))
    return files, other_sizes


def _predictions(name: str, content: bytes, dataset: Any, size: int) -> Tensor:
    values = parse_predictions(name, content, dataset.n_classes)
    if len(values) != size:
        raise UserError(
            f"{name} has {len(values)} predictions, but the split has {size} examples in "
            f"{dataset.data_dir}. Predict the whole split, from the same copy of the data."
        )
    predictions = torch.tensor(values, dtype=torch.float64)
    return predictions.long() if dataset.is_classification else predictions[:, None]


def _scores(recipe: Recipe, files: list[_File]) -> list[Score]:
    scores = []
    for split, of_split in grouped(files, lambda file: file.split).items():
        for metric in recipe.headline:
            scale = metric_named(metric).scale
            found = (file.official[metric] for file in of_split)
            values = [math.nan if value is None else scale * value for value in found]
            mean = None if math.isnan(sum(values)) else fmean(values)
            std = None if mean is None or len(values) == 1 else float(np.std(values, ddof=1))
            scores.append(Score(recipe.name, split, metric, mean, std, len(values)))
    return scores


def _identical_replicates(recipe: Recipe, files: list[_File]) -> list[str]:
    splits_of = defaultdict(list)
    for (split, _), same in grouped(files, lambda file: (file.split, file.predictions)).items():
        if len(same) > 1:
            splits_of[", ".join(file.replicate for file in same)].append(split)
    return [
        f"In {recipe.name}, {replicates} are identical on {', '.join(splits)}. Train each with its own seed."
        for replicates, splits in splits_of.items()
    ]
