"""The groups of flags that several commands share, and ``Job``, which has those of ``asgdro train``."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from asgdro_plugin.config.declaring import Flag, Section

Tracker = Literal["tensorboard", "mlflow", "wandb"]


@dataclass(frozen=True, kw_only=True)
class InputColumns:
    path_column: Annotated[
        str | None,
        Flag(
            "A table's column of image files, relative to the table. Usually `path`.",
            Section.OWN_DATA,
            value="COLUMN",
        ),
    ] = None
    text_column: Annotated[
        str | None, Flag("A table's column of texts. Usually `text`.", Section.OWN_DATA, value="COLUMN")
    ] = None


@dataclass(frozen=True, kw_only=True)
class LabelledColumns(InputColumns):
    label_column: Annotated[
        str | None, Flag("A table's column of labels. Usually `label`.", Section.OWN_DATA, value="COLUMN")
    ] = None
    label_columns: Annotated[
        tuple[str, ...] | None,
        Flag("A column of 0 and 1 for each class, as names or patterns.", Section.OWN_DATA, value="COLUMN"),
    ] = None
    group_column: Annotated[
        str | None, Flag("A table's column of groups. Usually `group`.", Section.OWN_DATA, value="COLUMN")
    ] = None
    split_column: Annotated[
        str | None,
        Flag(
            "A table's column of train, val and test. Usually `split`, if there is one.",
            Section.OWN_DATA,
            value="COLUMN",
        ),
    ] = None
    layout: Annotated[
        str | None,
        Flag(
            "What each level of a folder is, such as domain/split/class, or `tables`. Otherwise worked out.",
            Section.OWN_DATA,
            value="LEVELS",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class Columns(LabelledColumns):
    feature_columns: Annotated[
        tuple[str, ...] | None,
        Flag(
            "A table's columns of numbers and categories, as names or patterns. "
            "'*' is all without another role.",
            Section.OWN_DATA,
            value="COLUMN",
        ),
    ] = None

    category_columns: Annotated[
        tuple[str, ...] | None,
        Flag("Features to read as categories, whatever they look like.", Section.OWN_DATA, value="COLUMN"),
    ] = None
    entity_column: Annotated[
        str | None,
        Flag(
            "Examples that share this column's value, such as a patient, stay in one split.",
            Section.OWN_DATA,
            value="COLUMN",
        ),
    ] = None
    target: Annotated[
        Literal["class", "number"] | None,
        Flag("What the label is. `number` is regression. Otherwise worked out.", Section.OWN_DATA),
    ] = None

    def name_of(self, part: str) -> str:
        return getattr(self, f"{part}_column") or part

    @property
    def landmarks(self) -> list[str]:
        usual = [self.name_of(part) for part in ("path", "text", "label", "group", "split")]
        return [*usual, *filter(None, [self.entity_column])]


@dataclass(frozen=True, kw_only=True)
class Grouping:
    groupby: Annotated[
        tuple[str, ...] | None,
        Flag(
            "The columns of a table, or the metadata fields of a WILDS data set, that make the groups.",
            Section.OWN_DATA,
            value="COLUMN",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DataFolder:
    data_dir: Annotated[
        Path | None,
        Flag(
            "The folder that holds the named data sets' folders. A trained run remembers its own.",
            Section.NAMED_DATA,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class CacheFolder:
    cache_dir: Annotated[
        Path | None,
        Flag(
            "Where a frozen part's features are kept. Otherwise ASGDRO_CACHE_DIR, or ~/.cache/asgdro.",
            Section.MACHINE,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DomainBedFolder:
    domainbed_dir: Annotated[
        Path | None,
        Flag(
            "A DomainBed checkout. Otherwise: DOMAINBED_DIR, this folder, PYTHONPATH, ~/DomainBed.",
            Section.MACHINE,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DeviceChoice:
    device: Annotated[
        str,
        Flag(
            "Where to compute, such as cpu, cuda:1 or mps. auto takes a GPU if there is one.", Section.MACHINE
        ),
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class CheckpointChoice:
    checkpoint: Annotated[
        Literal["selected", "last"],
        Flag(
            "The model that scored best on validation data, or the latest. "
            "DomainBed's model.pkl is the latest.",
            Section.MODEL,
        ),
    ] = "selected"


@dataclass(frozen=True, kw_only=True)
class _Reading(Columns, Grouping, DataFolder):
    download: Annotated[
        bool, Flag("Download a WILDS data set or MNIST, if it is not in the data folder.", Section.NAMED_DATA)
    ] = False
    fold: Annotated[
        str | None,
        Flag(
            "poverty's fold, A to E. Without it, seed or trial 0 takes A, 1 takes B, and so on.",
            Section.NAMED_DATA,
        ),
    ] = None
    holdout_fraction: Annotated[
        float, Flag("The share of each domain that becomes its validation split, `out`.", Section.DOMAINS)
    ] = 0.2


@dataclass(frozen=True, kw_only=True)
class SharedFlags(CacheFolder, DeviceChoice, _Reading):
    """The flags of a run that a sweep takes too, and passes to each of its jobs."""

    steps: Annotated[
        int | None, Flag("The number of training steps. The default depends on the data set.")
    ] = None
    checkpoint_freq: Annotated[
        int | None, Flag("Evaluate and save every this many steps. The default depends on the data set.")
    ] = None
    log: Annotated[
        tuple[Tracker, ...] | None,
        Flag(
            "Also send losses, accuracy by group and group weights to these trackers. Each needs its extra.",
            Section.KEEPING,
        ),
    ] = None
    skip_model_save: Annotated[
        bool, Flag("Delete the checkpoints when the run finishes.", Section.KEEPING)
    ] = False
    task: Annotated[
        Literal["domain_generalization"],
        Flag("Accepted for DomainBed's sake. No algorithm here adapts to unlabelled data.", Section.RARE),
    ] = "domain_generalization"


@dataclass(frozen=True, kw_only=True)
class DataFlags(_Reading):
    """The flags that decide which examples are in which split and group."""

    dataset: Annotated[
        str,
        Flag(
            "A name, such as ColoredDigits, PACS or camelyon17, or the path of your own folder or table.",
            value="NAME_OR_PATH",
        ),
    ]
    test_envs: Annotated[
        tuple[int, ...] | None,
        Flag(
            "The domains to hold out, numbered from 0. Without the flag, domain 0; with no numbers, none.",
            Section.DOMAINS,
        ),
    ] = None
    hparams: Annotated[
        str | None,
        Flag(
            """Hyperparameters as a JSON object, such as '{"rho": 0.5}'. """
            "`asgdro algorithms ASGDRO` lists them.",
            value="JSON",
        ),
    ] = None
    trial_seed: Annotated[
        int,
        Flag(
            "The trial's number. It seeds any split that we make, the draw and the training.",
            Section.REPEATING,
        ),
    ] = 0


@dataclass(frozen=True, kw_only=True)
class Job(SharedFlags, DataFlags):
    """One run as a user describes it: the flags of ``asgdro train``."""

    algorithm: Annotated[
        str, Flag("The method, such as ERM, GroupDRO or ASGDRO. `asgdro algorithms` lists them all.")
    ] = "ASGDRO"
    output_dir: Annotated[Path, Flag("The run's own folder, for its records, checkpoints and log.")]
    hparams_seed: Annotated[
        int,
        Flag("0 for the default hyperparameters; any other number makes a random draw.", Section.REPEATING),
    ] = 0
    seed: Annotated[
        int, Flag("Seeds initial weights, batches, augmentation and dropout.", Section.REPEATING)
    ] = 0
    uda_holdout_fraction: Annotated[
        float,
        Flag(
            "The share of a test domain's `in` split to set aside, as DomainBed does for adaptation.",
            Section.RARE,
        ),
    ] = 0.0
    save_model_every_checkpoint: Annotated[
        bool, Flag("Also keep the model of every evaluation, as step<N>.pt.", Section.KEEPING)
    ] = False
    variant: Annotated[
        str | None,
        Flag("The name of the run's row in a report. Without it, the algorithm's.", Section.REPEATING),
    ] = None
    fresh_trial: Annotated[
        bool,
        Flag(
            "Repeats the winner of a search, so that a report counts this run and not the search's.",
            Section.RARE,
        ),
    ] = False
    prune: Annotated[
        str | None,
        Flag(
            "Set by `sweep launch --prune`. "
            "Of the runs in one folder with this name, the unpromising stop early.",
            Section.RARE,
        ),
    ] = None

    @property
    def args(self) -> dict[str, Any]:
        """The flags, as DomainBed records them."""
        args: dict[str, Any] = json.loads(json.dumps(vars(self), default=str))
        return args

    def flags_given(self) -> dict[str, Any]:
        """The flags that differ from their defaults. The data set and algorithm are always among them."""
        return {name: value for name, value in vars(self).items() if value != DEFAULT_FLAGS[name]}


DEFAULT_FLAGS = asdict(Job(dataset="", algorithm="", output_dir=Path()))
