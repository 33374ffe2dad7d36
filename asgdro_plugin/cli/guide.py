"""What each command's help shows: its examples, and its flags in groups, the most needed first."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Guide(NamedTuple):
    usage: str
    examples: Sequence[str]
    groups: Mapping[str, str]
    """The fields under each title. Those in capitals take no flag."""
    summary: str = ""
    """Without it, the docstring of the command's flags."""


VALUES = dict.fromkeys(["hparams", "grid", "search", "slurm"], "JSON") | {"output": "FILE"}
VALUES |= dict.fromkeys(["dataset", "datasets"], "NAME_OR_PATH") | {"layout": "LEVELS", "began_at": "PATH"}
VALUES |= dict.fromkeys(["groupby", "feature_columns"], "COLUMN")
VALUES |= {f"{part}_column": "COLUMN" for part in ("path", "text", "label", "group", "split")}

_COLUMNS = "groupby feature_columns label_column group_column split_column path_column text_column layout"
_OWN_DATA, _DOMAINS = "Reading your own table or folder", "Data sets of domains, such as PACS"
_PLACES = "checkpoint data_dir dataset domainbed_dir device"
_NARROWING = " Add any flag of `asgdro sweep launch`, or its FILE, to mean only those jobs."

GUIDES = {
    "asgdro demo": Guide("[--output_dir FOLDER]", ["asgdro demo"], {"Options": "output_dir"}),
    "asgdro inspect": Guide(
        "--dataset NAME_OR_PATH [OPTIONS]",
        [
            "asgdro inspect --dataset photos.csv",
            "asgdro inspect --dataset people.csv --feature_columns '*' --groupby label sex",
        ],
        {
            "What to inspect": "dataset skip_files format trial_seed hparams",
            _OWN_DATA: _COLUMNS,
            "Named data sets": "data_dir download test_envs holdout_fraction fold",
        },
    ),
    "asgdro train": Guide(
        "--dataset NAME_OR_PATH --output_dir FOLDER [OPTIONS]",
        [
            "asgdro train --dataset photos.csv --output_dir runs/photos",
            """asgdro train --dataset ColoredDigits --hparams '{"rho": 0.5}' --output_dir runs/digits""",
            "asgdro train --dataset PACS --data_dir data --test_envs 3 --output_dir runs/sketch",
        ],
        {
            "What to train": "dataset output_dir algorithm hparams steps checkpoint_freq",
            _OWN_DATA: _COLUMNS,
            "Named data sets": "data_dir download fold",
            _DOMAINS: "test_envs holdout_fraction",
            "Repeating a run": "trial_seed seed hparams_seed variant",
            "The machine, and what is kept": "device log cache_dir skip_model_save "
            "save_model_every_checkpoint",
            "Set by sweeps, or kept for DomainBed's scripts": "fresh_trial prune began_at "
            "uda_holdout_fraction task",
        },
    ),
    "asgdro sweep launch": Guide(
        "[FILE] --output_dir FOLDER [OPTIONS]",
        [
            "asgdro sweep launch --datasets a.csv --algorithms ERM ASGDRO --n_hparams 1 --output_dir runs/a",
            """asgdro sweep launch --datasets a.csv --grid '{"rho": [0.05, 0.5]}' --output_dir runs/b""",
            "asgdro sweep launch sweeps/smoke.toml --output_dir runs/c --dry_run",
        ],
        {
            "What to run": "FILE datasets algorithms output_dir n_trials hparams steps checkpoint_freq "
            "dry_run",
            "Searching for hyperparameters": "n_hparams grid search n_fresh_trials prune n_hparams_from",
            _OWN_DATA: _COLUMNS,
            "Named data sets": "data_dir download",
            _DOMAINS: "single_test_envs test_envs holdout_fraction",
            "Where the jobs run, and what is kept": "workers command_launcher slurm detach log cache_dir "
            "skip_model_save max_jobs",
            "Kept for DomainBed's scripts": "skip_confirmation task seed",
        },
    ),
    "asgdro sweep status": Guide(
        "--output_dir FOLDER",
        ["asgdro sweep status --output_dir runs/a"],
        {"Options": "output_dir"},
        "Count a sweep's jobs in each state, and list the unfinished ones." + _NARROWING,
    ),
    "asgdro sweep delete_incomplete": Guide(
        "--output_dir FOLDER [OPTIONS]",
        ["asgdro sweep delete_incomplete --output_dir runs/a --dry_run"],
        {"Options": "output_dir dry_run skip_confirmation"},
        "Delete stopped and failed jobs, so that the next launch starts them afresh." + _NARROWING,
    ),
    "asgdro report": Guide(
        "DIR [OPTIONS]",
        ["asgdro report runs/a --against ERM", "asgdro report runs/a --format html > report.html"],
        {"Options": "DIR against format details selection"},
    ),
    "asgdro algorithms": Guide(
        "[NAME] [OPTIONS]", ["asgdro algorithms", "asgdro algorithms ASGDRO"], {"Options": "NAME format"}
    ),
    "asgdro evaluate": Guide(
        "RUN DATA [OPTIONS]",
        [
            "asgdro evaluate runs/photos next_month.csv",
            "asgdro evaluate runs/photos photos.csv --split test --groupby label camera",
        ],
        {
            "What to score": "RUN DATA groupby split format allow_unknown_classes",
            "Reading the data": "label_column group_column split_column path_column text_column layout "
            "data_dir",
            "The model": "checkpoint device",
        },
    ),
    "asgdro predict": Guide(
        "RUN INPUT [OPTIONS]",
        ["asgdro predict runs/photos new_photos --output answers.csv"],
        {"What to predict": "RUN INPUT output path_column text_column", "The model": "checkpoint device"},
    ),
    "asgdro export": Guide(
        "RUN --output FILE.onnx [OPTIONS]",
        ["asgdro export runs/photos --output model.onnx"],
        {"Options": "RUN output checkpoint"},
    ),
    "asgdro hessian": Guide(
        "RUNS... [OPTIONS]",
        ["asgdro hessian runs/photos", "asgdro hessian runs/a --groups --samples 64"],
        {
            "What to measure": "RUNS groups minority split samples k format",
            "The solver": "by_magnitude tolerance batch_size seed",
            "The model and its data": _PLACES,
        },
    ),
    "asgdro gradcam": Guide(
        "RUNS... [OPTIONS]",
        ["asgdro gradcam runs/photos --output where.png"],
        {"What to draw": "RUNS output groups per_group split layer seed", "The model and its data": _PLACES},
    ),
    "asgdro wilds submit": Guide(
        "RUNS... --output_dir FOLDER [OPTIONS]",
        ["asgdro wilds submit runs/fmow --output_dir entry"],
        {"Options": "RUNS output_dir algorithm"},
    ),
    "asgdro wilds check": Guide(
        "DIR [OPTIONS]", ["asgdro wilds check entry"], {"Options": "DIR data_dir format"}
    ),
    "asgdro cache": Guide(
        "[OPTIONS]", ["asgdro cache", "asgdro cache --clear"], {"Options": "clear cache_dir"}
    ),
    "asgdro doctor": Guide(
        "[OPTIONS]", ["asgdro doctor --domainbed_dir ~/DomainBed"], {"Options": "domainbed_dir"}
    ),
}
