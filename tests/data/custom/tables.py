"""Made-up tables, and what a run makes of them."""

import json

import numpy as np
import pandas as pd

from asgdro_plugin import train
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.custom.coded_table import read_coded_table
from asgdro_plugin.runs.plan import plan

TINY = {"backbone": "small_cnn", "image_size": 8}


def noisy(size=200, seed=0):
    """`x0` tells the class, with noise."""
    random = np.random.default_rng(seed)
    is_yes = random.random(size) < 0.5
    frame = pd.DataFrame(random.normal(size=(size, 3)).round(4)).add_prefix("x")
    return frame.assign(
        x0=(frame.x0 + is_yes).round(4),
        label=np.where(is_yes, "yes", "no"),
        group=random.choice(["a", "b"], size),
    )


def read(path, hparams=None, **flags):
    """The table as training would take it, without training."""
    checked = plan(Job(dataset=str(path), output_dir="", hparams=json.dumps(hparams or {}), **flags))
    return read_coded_table(path, checked.request)


def read_saved(frame, folder, hparams=None, **flags):
    frame.to_csv(folder / "t.csv", index=False)
    if not {"text", "path"} & {*frame.columns}:
        flags.setdefault("feature_columns", ("*",))
    return read(folder / "t.csv", hparams, **flags)


def trained(data, folder, algorithm="ERM", **flags):
    return train(data, algorithm, folder / "run", quiet=True, **{"steps": 3} | flags)


def are_together(keys, splits):
    return pd.Series(splits).groupby(np.asarray(keys)).nunique().max() == 1
