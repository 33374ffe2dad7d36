"""Image data sets of domains, from their folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.domains.layout import locate, subfolders
from asgdro_plugin.data.domains.splits import Domains, split_domains
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.decoding import ANY_SUFFIX, IMAGE_SUFFIXES, images_under
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.names import are_splits, in_order
from asgdro_plugin.data.own.layouts import Folder, read_layout
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.errors import UserError, warn_once


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    folders = _as_domainbed_lists(locate(spec, request.data_dir), IMAGE_SUFFIXES)
    return _load(folders, sorted({folder.label for folder in folders}), spec, request, "domainbed")


def load_own(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    if request.as_released:
        folders, levels = _as_domainbed_lists(Path(spec.name), ANY_SUFFIX), "domain/class"
        classes = sorted({folder.label for folder in folders})
        if are_splits(classes) or are_splits(spec.environments or ()):
            warn_once(
                "This run began with splits taken for classes or domains, and keeps that, so its scores are "
                "wrong. Train it again in a new folder."
            )
    else:
        layout = read_layout(Path(spec.name), request.columns.layout)
        folders, levels = [folder for folder in layout.folders if folder.label], str(layout)
        classes = in_order({folder.label for folder in folders})
        if bare := [folder.files[0] for folder in layout.folders if not folder.label]:
            warn_once(
                f"Test images in no class's folder are left out, such as {bare[0]}. Use `asgdro predict`."
            )
    data, names = _load(folders, classes, spec, request, "own"), spec.environments or ()
    held_out = some_of(names[i] for i in request.test_envs) or "none"
    reading = [
        f"Read {spec.name} as {levels}/image. --layout states another reading.",
        f"Domains, from 0: {some_of(names)}. Held out: {held_out}. Classes, in order: {some_of(classes)}.",
    ]
    if folders[0].split is not None:
        reading.append(
            "The given splits are used: train is `in` and val is `out`, and a held-out domain is scored on "
            "its test split if it has one."
        )
    return replace(data, reading=reading)


def _as_domainbed_lists(root: Path, suffixes: tuple[str, ...]) -> list[Folder]:
    folders = []
    for domain in subfolders(root):
        files = {
            name: list(images_under(root / domain / name, suffixes)) for name in subfolders(root / domain)
        }
        if not any(files.values()):
            raise UserError(f"{root / domain} holds no images. Put them in {root / domain}/<class>/<image>.")
        folders += [Folder(domain, name, None, own) for name, own in files.items()]
    return folders


def _load(
    folders: Sequence[Folder], classes: list[str], spec: DatasetSpec, request: DataRequest, preprocessing: str
) -> GroupedData:
    domains, sizes = sorted({folder.domain for folder in folders}), [len(folder.files) for folder in folders]
    label_of = {name: label for label, name in enumerate(classes)}
    targets = torch.from_numpy(np.repeat([label_of[folder.label] for folder in folders], sizes))
    environment_of = torch.from_numpy(np.repeat([domains.index(folder.domain) for folder in folders], sizes))
    given = None if folders[0].split is None else np.repeat([folder.split or 0 for folder in folders], sizes)
    paths = [file for folder in folders for file in folder.files]
    sources = Images.of(request.hparams).sources(paths, preprocessing)
    data = split_domains(
        Domains(spec.environments or domains, classes, sources, targets, environment_of, given), request
    )
    filled = {folder[:2] for folder in folders if folder.files}
    lacking = {domain: [name for name in classes if (domain, name) not in filled] for domain in domains}
    return replace(
        data,
        warnings=[f"Domain {d} has no images of: {', '.join(own)}." for d, own in lacking.items() if own],
    )
