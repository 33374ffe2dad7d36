"""Image data sets laid out as ``folder/domain/class/image``."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torchvision.datasets.folder import IMG_EXTENSIONS

from asgdro_plugin.data.domain_layout import is_hidden, locate, subfolders
from asgdro_plugin.data.domains import Domains, split_domains
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.images import ImageFiles
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.data.transforms import image_transform
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)
DEFAULT_IMAGE_SIZE = 224


def images_under(folder: Path) -> Iterator[str]:
    """In the order of torchvision's ``ImageFolder``, on which the host's splits depend."""
    listing = []
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [child for child in children if not is_hidden(child)]
        listing.append((parent, sorted(names)))
    for parent, names in sorted(listing):
        for name in names:
            if name.lower().endswith(IMG_EXTENSIONS) and not is_hidden(name):
                yield f"{parent}{os.sep}{name}"


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    root = locate(spec, request.data_dir)
    folders = subfolders(root)
    classes_of = {folder: subfolders(root / folder) for folder in folders}
    class_names = sorted(set().union(*classes_of.values()))
    label_of = {name: label for label, name in enumerate(class_names)}
    paths: list[str] = []
    targets, environment_of = [], []
    for environment, folder in enumerate(folders):
        files = {name: list(images_under(root / folder / name)) for name in classes_of[folder]}
        if not any(files.values()):
            raise UserError(
                f"{root / folder} holds no images. They belong in {root / folder}/<class>/<image>."
            )
        if lacking := [name for name in class_names if not files.get(name)]:
            log.warning("Domain %s has no images of: %s.", folder, ", ".join(lacking))
        for name, class_files in files.items():
            paths += class_files
            targets += [label_of[name]] * len(class_files)
            environment_of += [environment] * len(class_files)

    size = request.hparams.image_size or DEFAULT_IMAGE_SIZE
    plain, augmented = (
        ImageFiles(paths, image_transform("domainbed", size, augment=augment))
        for augment in (False, request.hparams.data_augmentation)
    )
    domains = Domains(
        spec.environments or folders,
        class_names,
        (3, size, size),
        plain,
        augmented,
        torch.tensor(targets),
        torch.tensor(environment_of),
        preprocessing="domainbed",
    )
    return split_domains(domains, request)
