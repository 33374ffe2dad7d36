"""``asgdro evaluate``"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from asgdro_plugin.config.declaring import Flag, values_of
from asgdro_plugin.config.flags import CheckpointChoice, DeviceChoice
from asgdro_plugin.reports.formats import drawn, in_ascii, in_markdown
from asgdro_plugin.serving.flags import Scoring


@dataclass(frozen=True, kw_only=True)
class Options(Scoring, DeviceChoice, CheckpointChoice):
    run: Annotated[
        Path,
        Flag(
            "A run's folder, a checkpoint, a sweep, or a table of any model's predictions.", positional=True
        ),
    ]
    data: Annotated[
        str,
        Flag(
            "A table, an .npz, a folder of images in class folders, or the name of the run's own data set.",
            positional=True,
        ),
    ]
    against: Annotated[
        Path | None, Flag("A second run or table of predictions, to compare with on the same examples.")
    ] = None
    format: Annotated[
        Literal["table", "markdown", "json", "html"],
        Flag("How to print the scores. JSON has fractions, and the others percent. html adds plots."),
    ] = "table"


def main(options: Options) -> None:
    """Score a model on labelled data, by group: accuracy with 95% intervals and more, or else its error.

    Columns, groups and layout are the run's, unless a flag says otherwise. Examples that the model was
    trained on are left out.

    Examples:
        asgdro evaluate runs/photos next_month.csv
        asgdro evaluate runs/photos photos.csv --split test --groupby label camera
        asgdro evaluate in_production.csv loans.csv --against runs/loans --find_groups
    """
    from asgdro_plugin.api.serving import scorable
    from asgdro_plugin.cli.evaluation_tables import tables_of
    from asgdro_plugin.runs.trained_model import TrainedModel
    from asgdro_plugin.serving.evaluation import evaluate
    from asgdro_plugin.training.devices import pick_device

    settings, device = Scoring(**values_of(Scoring, options)), pick_device(options.device)
    given = [scorable(path, settings, options.checkpoint) for path in (options.run, options.against) if path]
    given = [each.to(device) if isinstance(each, TrainedModel) else each for each in given]
    scores, against = evaluate(given, options.data, settings), str(options.against)
    if options.format == "json":
        print(json.dumps(scores.as_dict(), indent=2))
    elif options.format == "html":
        from asgdro_plugin.cli.evaluation_page import page_of  # It loads matplotlib.

        print(in_ascii(page_of(scores, str(options.run), options.data, against)))
    else:
        print((drawn if options.format == "table" else in_markdown)(tables_of(scores, against)), end="")
