"""Image data sets laid out as ``folder/domain/class/image``."""

import logging
from pathlib import Path

import torch

from asgdro_plugin.data.domain_layout import images_under, locate, subfolders
from asgdro_plugin.data.domains import Domains, split_domains
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.pictures import IMAGE_SUFFIXES, MORE_IMAGE_SUFFIXES, Decoder
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.data.transforms import DEFAULT_IMAGE_SIZE, image_sources
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    return load_domains(locate(spec, request.data_dir), spec, request, "domainbed", None)


def load_domains(
    root: Path, spec: DatasetSpec, request: DataRequest, preprocessing: str, decoder: Decoder | None
) -> GroupedData:
    suffixes = MORE_IMAGE_SUFFIXES if decoder else IMAGE_SUFFIXES
    folders = subfolders(root)
    classes_of = {folder: subfolders(root / folder) for folder in folders}
    class_names = sorted(set().union(*classes_of.values()))
    label_of = {name: label for label, name in enumerate(class_names)}
    paths: list[str] = []
    targets, environment_of = [], []
    for environment, folder in enumerate(folders):
        files = {name: list(images_under(root / folder / name, suffixes)) for name in classes_of[folder]}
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
    plain, augmented = image_sources(paths, preprocessing, request.hparams, decoder)
    domains = Domains(
        spec.environments or folders,
        class_names,
        (3, size, size),
        plain,
        augmented,
        torch.tensor(targets),
        torch.tensor(environment_of),
        preprocessing=preprocessing,
    )
    return split_domains(domains, request)
