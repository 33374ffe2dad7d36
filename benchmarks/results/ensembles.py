"""What several runs can do together. Only training and validation examples are read."""

import numpy as np
import torch

from asgdro_plugin.models.frozen import FEATURES
from asgdro_plugin.records.repairs import load_predictions
from asgdro_plugin.training.stored import read_run
from benchmarks.results.figures import ON_VALIDATION, report_of


def votes(runs, voters):
    """Validation scores of each trial alone, and of the majority in each set of `voters` trials."""
    rows = {cell.example.variant: cell.picks for cell in report_of(runs).cells if cell.picks}
    folders = [pick.run.folder for picks in rows.values() for pick in picks]
    if len(rows) > 1 or len(folders) % voters:
        raise SystemExit(f"{runs} must have one row, whose trials are a multiple of {voters}.")
    data = read_run(folders[0].path, "selected").data()
    answers = torch.stack([load_predictions(folder)["predictions"]["val"] for folder in folders])
    majorities = answers.unflatten(0, (-1, voters)).mode(1).values

    def scored(models):
        scores = [data.score(data.evaluation["val"], each) for each in models]
        return {key: [round(100 * s[key], 3) for s in scores] for key in ON_VALIDATION if key in scores[0]}

    [row] = rows
    return {f"{row}: one head": scored(answers), f"{row}: {voters} heads vote": scored(majorities)}


def joined_features(runs):
    """The arrays of an .npz, with the frozen features of runs on the same data side by side."""
    features = []
    for run in (read_run(path, "selected") for path in runs):
        data = run.method.prepare(run.data())
        splits = [data.train, data.evaluation["val"]]
        features.append(torch.cat([split.source.load(split.rows)[FEATURES] for split in splits]))
    return {
        "features": torch.cat(features, 1).numpy(),
        "label": torch.cat([split.targets for split in splits]).numpy(),
        "group": torch.cat([split.groups for split in splits]).numpy(),
        "split": np.repeat([0, 1], list(map(len, splits))),
    }
