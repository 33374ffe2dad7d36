"""A data set's entry in the registry, and what a run asks of it. Neither needs torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from asgdro_plugin.config.distributions import Space
from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.config.flags import Columns
from asgdro_plugin.config.run_config import FlagDefaults, RunConfig, is_path
from asgdro_plugin.data.copies import FileDigests
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.errors import UserError

DATA_FRAME, TORCH_DATASET = IN_MEMORY = "<DataFrame>", "<Dataset>"
"""What stands for the path of data that was passed from Python."""


class Loading(Settings):
    num_workers: NonNegativeInt | None = hparam(None, "Processes that load batches", affects_results=False)
    max_groups: PositiveInt = hparam(100_000, "The limit on the number of groups", affects_results=False)


class DomainScoring(Settings):
    score_training_data: bool = hparam(True, "False skips the training domains' `in` split")


class Naming(Settings):
    literal_names: bool = hparam(
        False, "Takes your classes and groups as written, and orders them as text", is_tuned=False
    )


class TableGroups(Naming):
    """The hyperparameters of a user's table."""

    groups_by_class: bool = hparam(
        True, "Without `--groupby`, a group is a class within a value of the group column", is_tuned=False
    )
    min_group_size: PositiveInt = hparam(
        20, "Groups with fewer training examples train together. 1 also scores each alone", is_tuned=False
    )


@dataclass(frozen=True)
class DataRequest:
    hparams: Mapping[str, Any]
    data_dir: Path | None = None
    test_envs: tuple[int, ...] = ()
    trial_seed: int = 0
    holdout_fraction: float = 0.2
    uda_holdout_fraction: float = 0.0
    groupby: tuple[str, ...] | None = None
    fold: str | None = None
    download: bool = False
    columns: Columns = field(default_factory=Columns)
    schema: Schema | None = None
    """That of a run which has begun, and which goes on reading its data as it did."""
    file_digests: FileDigests | None = None
    """Without it, no file is opened, and pictures are told apart by their paths."""

    @classmethod
    def of(cls, config: RunConfig) -> "DataRequest":
        flags = config.flags
        return cls(
            hparams=config.pinned,
            data_dir=flags.data_dir,
            test_envs=config.test_envs,
            trial_seed=flags.trial_seed,
            holdout_fraction=flags.holdout_fraction,
            uda_holdout_fraction=flags.uda_holdout_fraction,
            groupby=config.groupby,
            fold=flags.fold,
            download=flags.download,
            columns=flags,
        )

    @property
    def infers_groups(self) -> bool:
        return bool(self.hparams.get("infer_groups"))


@dataclass(frozen=True)
class DatasetSpec:
    name: str
    loader: Callable[["DatasetSpec", DataRequest], GroupedData] | str
    """As ``module:function`` it is imported on use."""
    space: Space = field(default_factory=dict)
    algorithm_spaces: Mapping[str, Space] = field(default_factory=dict)
    """Defaults for particular algorithms, and those derived from them."""
    settings: type[Settings] = Settings
    """The hyperparameters that this data set alone reads."""
    environments: tuple[str, ...] | None = None
    """None for a data set with fixed splits."""
    folder: str | None = None
    groupby: tuple[str, ...] | None = None
    """The default grouping, where a user may choose another."""
    folds: str = ""
    steps: int = 5001
    checkpoint_freq: int = 100
    min_steps: int = 0
    """These three as in ``FlagDefaults``."""
    checker: str | None = None
    """``module:function`` for a quick look at the data folder. It takes this entry and the folder."""

    steered: Callable[[Mapping[str, Any]], Space] = lambda steering: {}
    """Defaults for a network that follow from which one was asked for. They override ``space``."""
    input_kind: str = "images"
    """The name of its kind of input."""

    @property
    def family(self) -> str:
        """Equal for data sets that have the same defaults."""
        if not self.is_custom:
            return self.name
        return f"own {'domains' if self.environments else self.input_kind}"

    @property
    def flag_defaults(self) -> FlagDefaults:
        groupby = tuple(sorted(self.groupby)) if self.groupby else None
        return FlagDefaults(self.steps, self.checkpoint_freq, self.min_steps, groupby)

    @property
    def is_custom(self) -> bool:
        return is_path(self.name)

    @property
    def is_table(self) -> bool:
        """A table may be grouped by any columns, and has no default beyond its column of groups."""
        return self.groupby == ()

    def check(self, data_dir: Path | None) -> None:
        if self.checker:
            resolve_name(self.checker)(self, data_dir)

    def load(self, request: DataRequest) -> GroupedData:
        data = (resolve_name(self.loader) if isinstance(self.loader, str) else self.loader)(self, request)
        if not isinstance(data, GroupedData):
            raise UserError(f"The loader of {self.name} must return what with_fixed_splits returns.")
        return data
