"""Writing a submission."""

import io
import json
import logging
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path

from asgdro_plugin.datasets.wilds.recipes import RECIPES
from asgdro_plugin.datasets.wilds.sizes import unofficial_sizes
from asgdro_plugin.errors import UserError
from asgdro_plugin.files import replacing, write_text
from asgdro_plugin.reports.leaderboard.check import read_archive
from asgdro_plugin.reports.leaderboard.entries import Entries
from asgdro_plugin.reports.leaderboard.layout import ARCHIVE, NOTES, fold_of, prediction_file
from asgdro_plugin.reports.runs import Run
from asgdro_plugin.runs.repairs import load_predictions
from asgdro_plugin.runs.versions import stamp
from asgdro_plugin.training.selection import selected_record

log = logging.getLogger(__name__)


def write_submission(entries: Entries, output_dir: Path) -> Path:
    """Write one file per split and replicate, and the archive to upload. Returns the archive."""
    files: dict[str, str] = {}
    for dataset, replicates in entries.runs.items():
        other_sizes = None
        for replicate, run in replicates.items():
            texts = _predictions(run)
            files |= {prediction_file(dataset, split, replicate): text for split, text in texts.items()}
            sizes = {split: text.count("\n") for split, text in texts.items()}
            other_sizes = other_sizes or unofficial_sizes(RECIPES[dataset], fold_of(replicate), sizes)
        if other_sizes:
            log.warning("%s `asgdro wilds check` will fail this entry.", other_sizes)
    _check_nothing_is_lost(output_dir, files)
    output_dir.mkdir(parents=True, exist_ok=True)
    if os.name != "nt":  # Windows allows no colon in a name, so there only the archive can hold them.
        for name, text in files.items():
            (output_dir / name).parent.mkdir(exist_ok=True)
            write_text(output_dir / name, text)
    with replacing(output_dir / ARCHIVE) as file, tarfile.open(ARCHIVE, "w:gz", fileobj=file) as archive:
        for name, text in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    runs = {
        name: {r: str(run.folder.path) for r, run in replicates.items()}
        for name, replicates in entries.runs.items()
    }
    data_dirs = {
        name: next(iter(replicates.values())).args["data_dir"] for name, replicates in entries.runs.items()
    }
    notes = {"algorithm": entries.algorithm, "runs": runs, "data_dirs": data_dirs}
    notes |= {"not_standard": entries.not_standard, **stamp()}
    write_text(output_dir / NOTES, json.dumps(notes, indent=2) + "\n")
    return output_dir / ARCHIVE


def _predictions(run: Run) -> dict[str, str]:
    """Each split's file: one prediction a line, in the split's order."""
    saved = load_predictions(run.folder)
    if saved["step"] != selected_record(run.records)["step"]:
        raise UserError(f"{run.folder.predictions} is not from the run's selected step. Train the run again.")
    if missing := set(RECIPES[run.args["dataset"]].scored_splits) - saved["predictions"].keys():
        raise UserError(
            f"{run.folder.path} has no predictions for {', '.join(sorted(missing))}, which its copy of the "
            "data lacks. Train on the whole data set."
        )
    return {
        split: "".join(f"{value!r}\n" for value in predictions.flatten().tolist())
        for split, predictions in saved["predictions"].items()
    }


def _check_nothing_is_lost(output_dir: Path, files: Mapping[str, str]) -> None:
    """An earlier submission may grow. Anything else would be overwritten, or would confuse the scorer."""
    wanted = {name: text.encode() for name, text in files.items()}
    lost = [name for name, text in read_archive(output_dir / ARCHIVE).items() if wanted.get(name) != text]
    for path in sorted(output_dir.rglob("*")):
        name = path.relative_to(output_dir).as_posix()
        if path.is_dir() or path.name.startswith(".") or name in (ARCHIVE, NOTES):
            continue
        if name not in wanted or path.read_bytes() != wanted[name]:
            lost.append(name)
    if lost:
        raise UserError(
            f"{output_dir} holds {lost[0]}, which is not part of this submission. Nothing was changed. "
            "Pass the earlier runs too, or choose a new --output_dir."
        )
