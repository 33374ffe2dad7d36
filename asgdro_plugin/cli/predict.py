"""``asgdro predict``"""

import csv
import io
import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from asgdro_plugin.cli.models import ModelFlags
from asgdro_plugin.data.own.unlabelled import read_inputs, role_names, usual_names
from asgdro_plugin.records.files import csv_safe, require_new_output, write_text


@dataclass(frozen=True, kw_only=True)
class Options(ModelFlags):
    """Write a run's predicted class and its probabilities for each input, as CSV."""

    input: Positional[Path]
    """An image, a folder of images, a table or an .npz."""
    output: Path | None = None
    """A new file for the CSV. Without it, standard output."""
    path_column: str | None = None
    """The table's column of image files. Without it, the one that the run was trained on, or `path`."""
    text_column: str | None = None
    """The table's column of texts. Without it, the one that the run was trained on, or `text`."""


def main(options: Options) -> None:
    if options.output:
        require_new_output(options.output)
        options.output.parent.mkdir(parents=True, exist_ok=True)
    model = options.model()
    kind, named = model.input_kind.column, getattr(options, model.input_kind.flag, None)
    columns = [named] if named else usual_names(model.args, kind)
    inputs = read_inputs(
        options.input.expanduser(), model.input_kind, columns, model.method.task, role_names(model.args)
    )
    text = io.StringIO()
    # Quoted, so that no delimiter or line break inside a text can start a cell.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    header = [
        kind,
        "prediction",
        *(f"p_{name}" for name in model.class_names),
        *["line"] * bool(inputs.lines),
    ]
    writer.writerow(
        [*header, *(csv_safe(f"given_{title}" if title in header else title) for title in inputs.kept)]
    )
    for i, row in enumerate(model.probabilities(inputs.examples)):
        names = csv_safe(inputs.shown[i]), csv_safe(model.class_names[row.argmax()])
        kept = (csv_safe(cells[i]) for cells in inputs.kept.values())
        writer.writerow([*names, *(round(p, 6) for p in row.tolist()), *inputs.lines[i : i + 1], *kept])
    if options.output:
        write_text(options.output, text.getvalue())
    else:
        sys.stdout.write(text.getvalue())
