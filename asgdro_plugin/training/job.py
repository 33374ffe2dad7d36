"""One run as a user describes it. The fields are the flags of ``asgdro train``."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.data.spec import DataRequest

Tracker = Literal["tensorboard", "mlflow", "wandb"]


@dataclass(frozen=True, kw_only=True)
class _Dataset:
    dataset: str
    """A name, such as ColoredDigits, PACS or camelyon17, or the path of your own folder or table."""
    data_dir: Path | None = None
    """The folder that holds a named data set's folder."""
    test_envs: tuple[int, ...] | None = None
    """The domains to hold out, numbered from 0. Without the flag, domain 0; with no numbers, none."""
    groupby: tuple[str, ...] | None = None
    """The columns of a table, or the metadata fields of a WILDS data set, that make the groups."""
    hparams: str | None = None
    """Hyperparameters as a JSON object, such as '{"rho": 0.5}'. `asgdro algorithms ASGDRO` lists them."""
    trial_seed: int = 0
    """The trial's number. It seeds any split that we make, the draw and the training."""
    holdout_fraction: float = 0.2
    """The share of each domain that becomes its validation split, `out`."""
    fold: str | None = None
    """poverty's fold, A to E. Without it, seed or trial 0 takes A, 1 takes B, and so on."""
    download: bool = False
    """Download a WILDS data set or MNIST, if it is not in the data folder."""


@dataclass(frozen=True, kw_only=True)
class DataFlags(Columns, _Dataset):
    """The flags that decide which examples are in which split and group."""


@dataclass(frozen=True, kw_only=True)
class Job(DataFlags):
    """Train one model. Running the same command again resumes it."""

    algorithm: str = "ASGDRO"
    """The method, such as ERM, GroupDRO or ASGDRO. `asgdro algorithms` lists them all."""
    output_dir: Path
    """The run's own folder, for its records, checkpoints and log."""
    hparams_seed: int = 0
    """0 for the default hyperparameters; any other number makes a random draw."""
    seed: int = 0
    """Seeds initial weights, batches, augmentation and dropout."""
    steps: int | None = None
    """The number of training steps. The default depends on the data set."""
    checkpoint_freq: int | None = None
    """Evaluate and save every this many steps. The default depends on the data set."""
    uda_holdout_fraction: float = 0.0
    """The share of a test domain's `in` split to set aside, as DomainBed does for adaptation."""
    task: Literal["domain_generalization"] = "domain_generalization"
    """Accepted for DomainBed's sake. No algorithm here adapts to unlabelled data."""
    device: str = "auto"
    """Where to compute, such as cpu, cuda:1 or mps. auto takes a GPU if there is one."""
    cache_dir: Path | None = None
    """Where a frozen part's features are kept. Otherwise ASGDRO_CACHE_DIR, or ~/.cache/asgdro."""
    skip_model_save: bool = False
    """Delete the checkpoints when the run finishes."""
    save_model_every_checkpoint: bool = False
    """Also keep the model of every evaluation, as step<N>.pt."""
    log: tuple[Tracker, ...] | None = None
    """Also send losses, accuracy by group and group weights to these trackers. Each needs its extra."""
    variant: str | None = None
    """The name of the run's row in a report. Without it, the algorithm's."""
    fresh_trial: bool = False
    """Repeats the winner of a search, so that a report counts this run and not the search's."""
    prune: str | None = None
    """Set by `sweep launch --prune`. Of the runs in one folder with this name, the unpromising stop early."""
    began_at: str | None = None
    """Set for you, where the first release began the run or its sweep: the path that your data had then."""

    def request(self, hparams: Mapping[str, Any]) -> DataRequest:
        shared = DataRequest.__dataclass_fields__.keys() & self.__dataclass_fields__.keys()
        own: dict[str, Any] = {"hparams": hparams, "test_envs": tuple(self.test_envs or ()), "columns": self}
        own["as_released"] = bool(self.began_at)
        return DataRequest(**{name: getattr(self, name) for name in shared} | own)

    @property
    def args(self) -> dict[str, Any]:
        """The flags, as DomainBed records them."""
        args: dict[str, Any] = json.loads(json.dumps(asdict(self), default=str))
        # Flags that the first release lacked are recorded only where they say something.
        later: dict[str, Any] = {
            "feature_columns": None,
            "layout": None,
            "variant": None,
            "fresh_trial": False,
        }
        later |= {"prune": None, "log": None, "began_at": self.began_at and self.dataset}
        return {name: value for name, value in args.items() if name not in later or value != later[name]}

    def flags_given(self) -> dict[str, Any]:
        """The flags that differ from their defaults. The data set and algorithm are always among them."""
        return {name: value for name, value in asdict(self).items() if value != DEFAULT_FLAGS[name]}


DEFAULT_FLAGS = asdict(Job(dataset="", algorithm="", output_dir=Path()))
