"""The flags of ``asgdro evaluate``. They need no torch, so help and mistakes show at once."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Scoring:
    groupby: tuple[str, ...] | None = None
    """The columns whose values make the groups. Without it, those that made the run's."""
    split: str | None = None
    """Score only this split: train, val or test. Without it, all rows, or a named data set's test split."""
    allow_unknown_classes: bool = False
    """Count examples of a class that the model lacks as mistakes. Without it, they are an error."""
    label_column: str | None = None
    """The column of classes. Without it, the one that the run was trained on, or `label`."""
    group_column: str | None = None
    """The column of groups, where there is only one."""
    split_column: str | None = None
    """The column of splits. Without it, the run's, or `split`."""
    path_column: str | None = None
    """The column of image files. Without it, the run's, or `path`."""
    text_column: str | None = None
    """The column of texts. Without it, the run's, or `text`."""
    layout: str | None = None
    """What each level of a folder is, such as domain/class. Without it, the run's, or worked out."""
    data_dir: Path | None = None
    """The folder that holds the run's own named data set, if it has moved."""
