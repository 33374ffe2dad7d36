"""Our defaults beside logistic regression and gradient boosting, on tables of `label`, `group` and features.

python -m benchmarks.rivals adult.csv credit.csv
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas
import tyro
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from asgdro_plugin import train
from asgdro_plugin.serving.quality import calibration_error
from asgdro_plugin.training.calibration import fit_calibration
from asgdro_plugin.training.smoothing import Validation, best_offsets, softmax
from benchmarks.results import figures

PLAIN = {"groups_by_class": False, "min_group_size": 1, "smoothed_selection": False, "class_offsets": False}
OURS = {
    "ASGDRO": ("ASGDRO", {}),
    "GroupDRO": ("GroupDRO", {}),
    "ASGDRO, plain selection": ("ASGDRO", {"smoothed_selection": False, "class_offsets": False}),
    "ASGDRO, groups as given": ("ASGDRO", PLAIN),
}
RIVALS = {
    "logistic regression": lambda seed: LogisticRegression(max_iter=1000),
    "gradient boosting": lambda seed: HistGradientBoostingClassifier(random_state=seed),
}


def cells_of(table):
    return table.groupby(["label", "group"]).ngroup().to_numpy()


def with_split(table, seed):
    """60, 20 and 20 percent of each class in each group."""
    cells, split = cells_of(table), np.full(len(table), "train")
    _, rest = train_test_split(np.arange(len(table)), test_size=0.4, stratify=cells, random_state=seed)
    validation, test = train_test_split(rest, test_size=0.5, stratify=cells[rest], random_state=seed)
    split[validation], split[test] = "val", "test"
    return table.assign(split=split)


def by_ours(table, algorithm, hparams, seed):
    """The class numbers that it predicts for the test rows, and its calibrated probabilities."""
    with tempfile.TemporaryDirectory() as folder:
        model = train(table, algorithm, folder, hparams, trial_seed=seed, quiet=True)
    test = table[table.split == "test"]
    assert model.class_names == list(map(str, np.unique(table.label)))
    return model(model.preprocess(test)).argmax(1).numpy(), model.calibrated(test)


def by_rival(table, classifier):
    """Likewise. It weights every class in every group alike, and gets our offsets and calibration."""
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    features, cells = table.drop(columns=["label", "group", "split"]), cells_of(table)
    labels = np.unique(table.label, return_inverse=True)[1]
    training, validation, test = ((table.split == name).to_numpy() for name in ("train", "val", "test"))
    pipeline = make_pipeline(encoder, classifier)
    weights = {f"{pipeline.steps[-1][0]}__sample_weight": compute_sample_weight("balanced", cells[training])}
    logits = np.log(
        pipeline.fit(features[training], labels[training], **weights).predict_proba(features) + 1e-12
    )
    held_out = Validation(
        logits[validation], labels[validation], cells[validation], np.ones(validation.sum())
    )
    scale, biases = fit_calibration(held_out)
    return (logits[test] + best_offsets(held_out)).argmax(1), softmax(scale * logits[test] + biases)


def scores_of(table, predictions, calibrated):
    is_test = (table.split == "test").to_numpy()
    labels = np.unique(table.label, return_inverse=True)[1][is_test]
    hits = pandas.Series(predictions == labels)
    worst = hits.groupby(cells_of(table)[is_test]).mean().min()
    return {"worst": worst, "acc": hits.mean(), "calibration": calibration_error(calibrated, labels)}


def main(
    tables: tyro.conf.Positional[list[Path]], first_seed: int = 0, splits: int = 6, record: bool = False
):
    """With --record, each trial's figures go to docs/results/table_NAME.jsonl."""
    for path in tables:
        trials = {name: [] for name in [*OURS, *RIVALS]}
        for seed in range(first_seed, first_seed + splits):
            table = with_split(pandas.read_csv(path), seed)
            for name, (algorithm, hparams) in OURS.items():
                trials[name].append(scores_of(table, *by_ours(table, algorithm, hparams, seed)))
            for name, build in RIVALS.items():
                trials[name].append(scores_of(table, *by_rival(table, build(seed))))
        percent = {name: (100 * pandas.DataFrame(own)).round(figures.PLACES) for name, own in trials.items()}
        means = pandas.DataFrame({name: own.mean() for name, own in percent.items()}).T
        print(f"{path.stem}\n{means.round(1)}\n", flush=True)
        if record:
            figures.write(
                f"table_{path.stem}", {n: {"test": own.to_dict("list")} for n, own in percent.items()}
            )


if __name__ == "__main__":
    tyro.cli(main)
