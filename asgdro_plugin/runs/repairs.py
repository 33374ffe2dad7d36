"""Making a run's selected model and predictions again, from whichever of its checkpoints is whole."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.checkpoints import load_checkpoint, save_checkpoint
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.training.selection import selected_record

log = logging.getLogger(__name__)
MODEL_KEYS = (
    "step",
    "args",
    "hparams",
    "task",
    "model",
    "group_weights",
    "decision",
    "predictions",
    "probabilities",
    "answers",
    "is_hard",
)


def load_selected(folder: RunFolder) -> dict[str, Any]:
    try:
        return load_checkpoint(folder.selected_checkpoint)
    except UserError as error:
        last = load_checkpoint(folder.last_checkpoint) if folder.last_checkpoint.exists() else {}
        if not last.get("records"):
            raise
        if (record := selected_record(last["records"]))["step"] != last["step"]:
            raise UserError(
                f"{error} {folder.last_checkpoint.name} cannot replace it, as it holds step {last['step']} "
                f"and not {record['step']}; --checkpoint last takes that other model."
            ) from error
        model = {key: last[key] for key in MODEL_KEYS if key in last} | {"record": record}
    return _rebuilt(folder.selected_checkpoint, model, folder.last_checkpoint)


def load_predictions(folder: RunFolder) -> dict[str, Any]:
    try:
        return load_checkpoint(folder.predictions)
    except UserError:
        if not folder.last_checkpoint.exists():
            raise
    return _rebuilt(folder.predictions, predictions_of(load_selected(folder)), folder.selected_checkpoint)


def predictions_of(model: dict[str, Any]) -> dict[str, Any]:
    return {key: model[key] for key in ("step", "predictions", "probabilities", "answers") if key in model}


def _rebuilt(path: Path, content: dict[str, Any], source: Path) -> dict[str, Any]:
    log.warning("%s is damaged or missing, so it is made again from %s.", path, source.name)
    with suppress(UserError):  # A folder that is only for reading still gives its model.
        save_checkpoint(path, content)
    return content


def repair(folder: RunFolder) -> None:
    """A run that did not keep its models has none to repair."""
    if folder.last_checkpoint.exists():
        load_selected(folder)
    load_predictions(folder)
