"""Image data sets laid out as ``folder/domain/class/image``."""

import logging
from pathlib import Path

import torch

from asgdro_plugin.data.domains.layout import locate, subfolders
from asgdro_plugin.data.domains.splits import Domains, split_domains
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.decoding import ANY_SUFFIX, IMAGE_SUFFIXES, images_under
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.errors import UserError

log = logging.getLogger(__name__)


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    return _load(locate(spec, request.data_dir), spec, request, "domainbed", IMAGE_SUFFIXES)


def load_own(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    return _load(Path(spec.name), spec, request, "own", ANY_SUFFIX)


def _load(
    root: Path, spec: DatasetSpec, request: DataRequest, preprocessing: str, suffixes: tuple[str, ...]
) -> GroupedData:
    folders = subfolders(root)
    classes_of = {folder: subfolders(root / folder) for folder in folders}
    class_names = sorted(set().union(*classes_of.values()))
    label_of = {name: label for label, name in enumerate(class_names)}
    paths: list[str] = []
    targets, environment_of = [], []
    for environment, folder in enumerate(folders):
        files = {name: list(images_under(root / folder / name, suffixes)) for name in classes_of[folder]}
        if not any(files.values()):
            raise UserError(f"{root / folder} holds no images. Put them in {root / folder}/<class>/<image>.")
        if lacking := [name for name in class_names if not files.get(name)]:
            log.warning("Domain %s has no images of: %s.", folder, ", ".join(lacking))
        for name, class_files in files.items():
            paths += class_files
            targets += [label_of[name]] * len(class_files)
            environment_of += [environment] * len(class_files)

    sources = Images.of(request.hparams).sources(paths, preprocessing)
    names = spec.environments or folders
    domains = Domains(names, class_names, sources, torch.tensor(targets), torch.tensor(environment_of))
    return split_domains(domains, request)
