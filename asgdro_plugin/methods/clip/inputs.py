"""What the CLIP methods ask of a data set: pictures, and words for its classes."""

import logging
from dataclasses import replace

import numpy as np
import torch

from asgdro_plugin.data.grouped import GroupedData, Split, Task, TensorSource
from asgdro_plugin.data.images import ImageFiles
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.methods.clip.embeddings import Embedder
from asgdro_plugin.models.clip.frozen import FrozenClip

log = logging.getLogger(__name__)


def class_words(task: Task, hparams: Hparams) -> list[str]:
    if task.is_text or task.is_regression:
        raise UserError("CLIP's methods classify images, which this data set does not ask for. Use ASGDRO.")
    names = hparams.class_names or task.class_names
    if len(names) != len(task.class_names):
        raise UserError(
            f"class_names has {len(names)} names, but the data set has {len(task.class_names)} classes. "
            "Give one for each, in the order of the labels."
        )
    if sorted(names) == sorted(task.class_names) and tuple(names) != task.class_names:
        raise UserError(
            f"class_names would mislabel the classes. Their order is: {', '.join(task.class_names)}."
        )
    if not hparams.class_names and all(name.isdigit() for name in names):
        log.warning("The classes have numbers for names, and CLIP will look for those. Set class_names.")
    return [" ".join(name.replace("_", " ").split()) for name in names]


def embedded(data: GroupedData, clip: FrozenClip, hparams: Hparams) -> GroupedData:
    """The same splits over embeddings. The data set's own transforms and augmentation play no part."""
    splits = [data.train, *data.evaluation.values()]
    used = np.unique(np.concatenate([split.rows for split in splits]))
    embedder, pictures = Embedder(clip, hparams), data.train.source
    if isinstance(pictures, ImageFiles):
        found = embedder.of_files([pictures.paths[row] for row in used.tolist()], pictures.decoder)
    elif isinstance(pictures, TensorSource):
        found = embedder.of_tensors(pictures.load(used))
    else:
        raise UserError("CLIP's methods need a data set of pictures. Use ASGDRO.")
    table = found
    if len(used) <= used[-1]:  # Rows keep their numbers, by which WILDS scores them.
        table = torch.zeros(int(used[-1]) + 1, found.shape[1])
        table[used] = found

    def over_embeddings(split: Split) -> Split:
        return replace(split, source=TensorSource(table))

    evaluation = {name: over_embeddings(split) for name, split in data.evaluation.items()}
    return replace(data, train=over_embeddings(data.train), evaluation=evaluation)
