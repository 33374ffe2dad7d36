"""The flags of ``asgdro evaluate``. They need no torch, so help and mistakes show at once."""

from dataclasses import dataclass
from typing import Annotated, Literal

from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.config.flags import DataFolder, Grouping, LabelledColumns


@dataclass(frozen=True, kw_only=True)
class Scoring(LabelledColumns, Grouping, DataFolder):
    split: Annotated[
        str | None,
        Flag(
            "Score only this split: train, val or test. "
            "Without it, all rows, or a named data set's test split."
        ),
    ] = None
    find_groups: Annotated[
        bool, Flag("Search the table's other columns for groups on which the model fails.")
    ] = False
    prediction_column: Annotated[
        str | None, Flag("The column of a file of predictions. Usually `prediction`.", value="COLUMN")
    ] = None
    target: Annotated[
        Literal["class", "number"] | None, Flag("What a file of predictions holds. Otherwise worked out.")
    ] = None
    include_training_rows: Annotated[
        bool, Flag("Also score the examples that the model was trained on, which inflates the scores.")
    ] = False
    allow_unknown_classes: Annotated[
        bool,
        Flag("Count examples of a class that the model lacks as mistakes. Without it, they are an error."),
    ] = False
