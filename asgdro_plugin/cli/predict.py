"""``asgdro predict``"""

import csv
import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from asgdro_plugin.data.own.unlabelled import read_inputs
from asgdro_plugin.records.files import csv_safe, require_new_output, write_text


@dataclass(frozen=True)
class Options:
    """Write a run's predicted class and its probabilities for each input, as CSV."""

    run: Positional[Path]
    """A run's folder."""
    input: Positional[Path]
    """An image, a folder of images, a table or an .npz."""
    output: Path | None = None
    """A new file for the CSV. Without it, standard output."""
    path_column: str | None = None
    """The table's column of image files. Without it, the one that the run was trained on, or `path`."""
    text_column: str | None = None
    """Likewise for texts."""
    checkpoint: Literal["selected", "last"] = "selected"
    device: str = "auto"


def main(options: Options) -> None:
    if options.output:
        require_new_output(options.output)
        options.output.parent.mkdir(parents=True, exist_ok=True)

    from asgdro_plugin.training.devices import pick_device
    from asgdro_plugin.training.trained_model import load_run

    device = pick_device(options.device)
    model = load_run(options.run, options.checkpoint).to(device)
    kind = model.input_kind.column
    named = getattr(options, model.input_kind.flag, None)
    columns = [named] if named else [model.args.get(f"{kind}_column") or kind, kind]
    inputs = read_inputs(options.input.expanduser(), model.input_kind, columns, model.method.task)
    text = io.StringIO()
    # Quoted, so that no delimiter or line break inside a text can start a cell.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        [kind, "prediction", *(f"p_{name}" for name in model.class_names), *["line"] * bool(inputs.lines)]
    )
    for i, row in enumerate(model.probabilities(inputs.examples)):
        names = csv_safe(inputs.shown[i]), csv_safe(model.class_names[row.argmax()])
        writer.writerow([*names, *(round(p, 6) for p in row.tolist()), *inputs.lines[i : i + 1]])
    if options.output:
        write_text(options.output, text.getvalue())
    else:
        sys.stdout.write(text.getvalue())
