"""MetaShift (Liang and Zou): cats and dogs train in two contexts each, and are tested on shelves."""

import numpy as np
import torch

from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.readers.image_files import images_under
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.datasets.benchmarks.specs import locate, metashift_folders
from asgdro_plugin.errors import UserError

ANIMALS = ("cat", "dog")
VALIDATION_SHARE = 0.1


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    root = locate(spec, request.data_dir)
    folders = metashift_folders(spec.name)
    names = [f"{animal}({context})" for _, animal, context in folders]
    files = [
        list(images_under(root / split / animal / name))
        for (split, animal, _), name in zip(folders, names, strict=True)
    ]
    if not all(files):
        raise UserError(f"The folder {names[files.index([])]} under {root} holds no images. Unpack it again.")
    groups = torch.repeat_interleave(torch.tensor(list(map(len, files))))
    classes = torch.tensor([ANIMALS.index(animal) for _, animal, _ in folders])[groups]
    split_of = np.array([2 if split == "test" else 0 for split, _, _ in folders])[groups]
    training = np.flatnonzero(split_of == 0)
    count = max(1, int(VALIDATION_SHARE * len(training)))
    split_of[np.random.RandomState(100).choice(training, count, replace=False)] = 1
    sources = Images.of(request.hparams).sources([path for paths in files for path in paths], "centre_crop")
    # Most contexts belong to one animal, so as domains they would give the class away.
    return with_fixed_splits(sources, classes, groups, split_of, ANIMALS, names)
