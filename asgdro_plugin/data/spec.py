"""A data set's entry in the registry, and what a run asks of it. Neither needs torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.own.columns import Columns
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Settings, Space, option
from asgdro_plugin.registry import NAME

DATA_FRAME, TORCH_DATASET = IN_MEMORY = "<DataFrame>", "<Dataset>"
"""What stands for the path of data that was passed from Python."""


def is_path(dataset: str) -> bool:
    """Whether a run's data set is a user's own."""
    return not NAME.fullmatch(dataset)


class Loading(Settings):
    num_workers: NonNegativeInt | None = option(None, "Processes that load batches", affects_results=False)
    max_groups: PositiveInt = option(100_000, "The limit on the number of groups", affects_results=False)


class DomainScoring(Settings):
    score_training_data: bool = option(True, "False skips the training domains' `in` split")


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
    as_released: bool = False
    """Read a user's own data as the first release did, for the runs and sweeps that it began."""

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
    """With ``steps``, the length of a run where ``epochs`` is not set."""
    min_steps: int = 0
    """The default number of epochs grows until a run is this long."""
    checker: str | None = None
    """``module:function`` for a quick look at the data folder. It takes this entry and the folder."""
    revised: Callable[[Mapping[str, Any]], Space] = lambda given: {}
    """What version 2 of the defaults changes in ``space``, given what a user set."""

    @property
    def is_own(self) -> bool:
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
