"""Grad-CAM maps of several runs, on the same images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.analysis.flags import FigureSettings
from asgdro_plugin.analysis.gradcam import default_layer, grad_cam
from asgdro_plugin.analysis.runs import OpenedRun
from asgdro_plugin.data.examples import sample
from asgdro_plugin.data.grouped import Rows, Source
from asgdro_plugin.data.inputs.images import ImageFiles, Images
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.domainbed.rebuilding import HostExamples

log = logging.getLogger(__name__)
MOST_ROWS = 64


@dataclass(frozen=True)
class Column:
    images: Tensor
    """As this run's model takes them."""
    maps: Tensor
    predictions: list[int]
    layer: str


class Pictures:
    """The images of a figure: from the first run's split, and where possible new to every run."""

    def __init__(self, runs: Sequence[OpenedRun], settings: FigureSettings) -> None:
        for run in runs:
            _require_image_classifier(run)
        run = runs[0]
        examples, split = run.examples, run.examples.split(settings.split)
        groups = examples.groups_in(split, settings.groups)
        if not 0 < len(groups) * settings.per_group <= MOST_ROWS:
            raise UserError(f"A figure takes 1 to {MOST_ROWS} rows. Change --groups or --per_group.")
        is_seen = np.zeros(len(split), bool)
        if split is not examples.splits["train"]:
            is_seen = np.isin(split.rows, np.concatenate([run.examples.splits["train"].rows for run in runs]))
        shuffled = (sample(split, [group], len(split), settings.seed + group) for group in groups)
        positions = np.concatenate(
            [own[np.argsort(is_seen[own], kind="stable")][: settings.per_group] for own in shuffled]
        )
        if seen := is_seen[positions].sum():
            log.warning("Some run was trained on %d of the images, since too few are new to all.", seen)
        self.class_names = examples.task.class_names
        self.classes: list[int] = split.targets[positions].tolist()
        self.groups = [examples.group_names[group] for group in split.groups[positions].tolist()]
        self._rows, self._layer = split.rows[positions], settings.layer
        self._file, self._dataset, self._source = run.file, run.dataset, examples.source

    def column(self, run: OpenedRun) -> Column:
        images, model = self._images_for(run).to(run.device), run.model
        try:
            layer = self._layer or default_layer(model, images[:1])
            maps = grad_cam(model, images, self.classes, layer)
        except UserError as error:
            raise UserError(f"{run.file}: {error}") from error
        with torch.no_grad():
            predictions = [int(run.decision.shifted(model(image)).argmax()) for image in images.split(1)]
        name = self._layer or next(name for name, module in model.named_modules() if module is layer)
        return Column(images.cpu(), maps.cpu(), predictions, name)

    def _images_for(self, run: OpenedRun) -> Tensor:
        """Each run preprocesses them its own way."""
        source = run.examples.source
        if isinstance(source, HostExamples) and run.dataset == self._dataset:
            source = self._source  # The host shuffles and colours some of its data sets by each run's seed.
        try:
            is_same = _identity(source, self._rows) == _identity(self._source, self._rows)
        except IndexError:
            is_same = False
        if not (is_same and run.examples.task.class_names == self.class_names):
            raise UserError(
                f"{run.file} and {self._file} were trained on different data, so they cannot be shown the "
                "same images. Make a figure for each data set."
            )
        images: Tensor = source.load(self._rows)
        return images


def _identity(source: Source, rows: Rows) -> object:
    if isinstance(source, ImageFiles):
        return [(Path(source.paths[row]).parts[-2:], source.edits.get(row)) for row in rows.tolist()]
    return getattr(source, "pictures", source).load(rows).numpy().tobytes()


def _require_image_classifier(run: OpenedRun) -> None:
    task = run.examples.task
    if kind_of(task) is not Images or len(task.input_shape) != 3:
        raise UserError(f"Grad-CAM is for images, which {run.dataset} lacks. `asgdro hessian` takes it.")
    if task.is_regression:
        raise UserError(f"Grad-CAM explains a class, and {run.dataset} has none. `asgdro hessian` takes it.")
