"""``asgdro predict``"""

import csv
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from asgdro_plugin.cli.models import ModelFlags
from asgdro_plugin.config.declaring import Flag
from asgdro_plugin.config.flags import InputColumns
from asgdro_plugin.data.custom.unlabelled import read_inputs
from asgdro_plugin.data.readers.table import TableLimits
from asgdro_plugin.files import csv_safe, require_new_output, write_text

if TYPE_CHECKING:
    from asgdro_plugin.runs.trained_model import TrainedModel


@dataclass(frozen=True, kw_only=True)
class Options(InputColumns, ModelFlags):
    input: Annotated[Path, Flag("An image, a folder of images, a table or an .npz.", positional=True)]
    output: Annotated[
        Path | None, Flag("A new file for the CSV. Without it, standard output.", value="FILE")
    ] = None


def main(options: Options) -> None:
    """Write a run's answer for each input as CSV: a class and its probabilities, or a number.

    A table's columns are the run's, unless a flag says otherwise.

    Examples:
        asgdro predict runs/photos new_photos --output answers.csv
    """
    if options.output:
        require_new_output(options.output)
        options.output.parent.mkdir(parents=True, exist_ok=True)
    model = options.model()
    kind, limits = model.input_kind, TableLimits.of(model.run.hparams)
    named = getattr(options, kind.flag, None)
    inputs = read_inputs(options.input.expanduser(), model.schema, kind, named, limits)
    text = io.StringIO()
    # Quoted, so that no delimiter or line break inside a text can start a cell.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    header = [
        kind.column,
        "prediction",
        *(f"p_{name}" for name in model.class_names),
        *["line"] * bool(inputs.lines),
    ]
    # They come last, so that no other column's place depends on them.
    last = [f"calibrated_{name}" for name in model.class_names if model.run.decision.biases]
    given = (csv_safe(f"given_{title}" if title in header + last else title) for title in inputs.kept)
    writer.writerow([*header, *given, *last])
    for row, (answer, calibrated) in enumerate(_answers(model, inputs.examples)):
        kept = (csv_safe(cells[row]) for cells in inputs.kept.values())
        writer.writerow(
            [csv_safe(inputs.shown[row]), *answer, *inputs.lines[row : row + 1], *kept, *calibrated]
        )
    if options.output:
        write_text(options.output, text.getvalue())
    else:
        sys.stdout.write(text.getvalue())


def _answers(model: "TrainedModel", examples: Any) -> Iterator[tuple[list[Any], list[float]]]:
    """Each example's number, or else its class and scores; and any calibrated probabilities."""
    target, decision = model.method.task.target, model.run.decision
    for outputs in model.outputs(examples):
        decided = target.decided(outputs).tolist()
        if not model.class_names:
            yield from ((number, []) for number in decided)
            continue
        calibrated = decision.calibrated(outputs) if decision.biases else outputs[:, :0]
        scores, risks = (
            each.double().round(decimals=6).tolist() for each in (outputs.softmax(1), calibrated)
        )
        for best, own, probabilities in zip(decided, scores, risks, strict=True):
            yield [csv_safe(model.class_names[best]), *own], probabilities
