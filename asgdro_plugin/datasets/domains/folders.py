"""Image data sets of domains, from their folders."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from asgdro_plugin.data.copies import first_copies
from asgdro_plugin.data.custom.folders import check_tables_agree
from asgdro_plugin.data.custom.layouts import Folder, read_layout
from asgdro_plugin.data.domain_splits import Domains, split_domains
from asgdro_plugin.data.grouped import Coded, GroupedData, Sources
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.data.names import VAL, in_order
from asgdro_plugin.data.readers.image_files import images_under
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.spec import DataRequest, DatasetSpec, Naming
from asgdro_plugin.datasets.domains.layout import locate, subfolders
from asgdro_plugin.errors import UserError, some_of, warn_once


def load(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    folders = _as_domainbed_lists(locate(spec, request.data_dir))
    sources = Images.of(request.hparams).sources(_files_in(folders), "domainbed")
    classes = sorted({folder.label for folder in folders})
    data = split_domains(_domains(folders, classes, spec, sources), request)
    return replace(data, warnings=_classes_lacking(folders, classes))


def load_custom(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    layout = read_layout(Path(spec.name), request.columns.layout)
    folders = [folder for folder in layout.folders if folder.label]
    order = sorted if Naming.of(request.hparams).literal_names else in_order
    classes = order({folder.label for folder in folders})
    if bare := [folder.files[0] for folder in layout.folders if not folder.label]:
        warn_once(f"Test images in no class's folder are left out, such as {bare[0]}. Use `asgdro predict`.")
    names = spec.environments or ()
    held_out = [names[i] for i in request.test_envs]
    if request.schema is None:
        if not request.columns.layout:
            check_tables_agree(layout, request)
        _check_classes_are_trained(folders, held_out, names)
    reading = [
        f"Read {spec.name} as {layout}/image. --layout states another reading.",
        f"Domains, from 0: {some_of(names)}. Held out: {some_of(held_out) or 'none'}. "
        f"Classes, in order: {some_of(classes)}.",
    ]
    if folders[0].split is not None:
        reading.append(
            "The given splits are used: train is `in` and val is `out`, and a held-out domain is scored on "
            "its test split if it has one."
        )
    data = _split_own(folders, classes, spec, request)
    return replace(data, reading=reading, warnings=_classes_lacking(folders, classes))


def _split_own(
    folders: Sequence[Folder], classes: list[str], spec: DatasetSpec, request: DataRequest
) -> GroupedData:
    kind, files, schema = Images.of(request.hparams), _files_in(folders), request.schema or Schema()
    keys = kind.keys_unless_natural(files, request.file_digests)
    domains = _domains(folders, classes, spec, kind.sources(files))
    if schema.keeps_copies_together:
        domains = replace(domains, first_copies=first_copies(keys))
    data = split_domains(domains, request)
    if levels := kind.levels(files, data.train.rows, request.schema):
        domains = replace(domains, sources=kind.sources(files, levels=levels))
        data = split_domains(domains, request)
    facts = list(data.listing.facts)
    if domains.first_copies is not None and (domains.given is None or VAL not in domains.given):
        _, units, sizes = np.unique(
            domains.first_copies * len(domains.names) + domains.environment_of.numpy(),
            return_inverse=True,
            return_counts=True,
        )
        # So that no report mixes such runs with those that leak.
        facts += [Coded(sizes[units])] if sizes.max() > 1 else []
    task = replace(data.task, encoding=domains.sources.encoding, schema=schema.for_task())
    return replace(data, task=task, listing=data.listing._replace(facts=facts), input_keys=keys)


def _check_classes_are_trained(
    folders: Sequence[Folder], held_out: Sequence[str], names: Sequence[str]
) -> None:
    trained = {folder.label for folder in folders if folder.domain not in held_out}
    if unlearnt := sorted({folder.label for folder in folders} - trained):
        numbered = some_of(f"{number} ({name})" for number, name in enumerate(names))
        raise UserError(
            f"Only {some_of(held_out)} has images of {some_of(unlearnt)}, and it is held out, so those could "
            f"never be learnt. Remove that class, or hold out another domain with --test_envs: {numbered}."
        )


def _as_domainbed_lists(root: Path) -> list[Folder]:
    folders = []
    for domain in subfolders(root):
        files = {name: list(images_under(root / domain / name)) for name in subfolders(root / domain)}
        if not any(files.values()):
            raise UserError(f"{root / domain} holds no images. Put them in {root / domain}/<class>/<image>.")
        folders += [Folder(domain, name, None, own) for name, own in files.items()]
    return folders


def _files_in(folders: Sequence[Folder]) -> list[str]:
    return [file for folder in folders for file in folder.files]


def _domains(folders: Sequence[Folder], classes: list[str], spec: DatasetSpec, sources: Sources) -> Domains:
    domains, sizes = sorted({folder.domain for folder in folders}), [len(folder.files) for folder in folders]
    label_of = {name: label for label, name in enumerate(classes)}
    targets = torch.from_numpy(np.repeat([label_of[folder.label] for folder in folders], sizes))
    environment_of = torch.from_numpy(np.repeat([domains.index(folder.domain) for folder in folders], sizes))
    given = None if folders[0].split is None else np.repeat([folder.split or 0 for folder in folders], sizes)
    return Domains(spec.environments or domains, classes, sources, targets, environment_of, given)


def _classes_lacking(folders: Sequence[Folder], classes: Sequence[str]) -> list[str]:
    filled, domains = (
        {folder[:2] for folder in folders if folder.files},
        {folder.domain for folder in folders},
    )
    lacking = {
        domain: [name for name in classes if (domain, name) not in filled] for domain in sorted(domains)
    }
    return [f"Domain {domain} has no images of: {', '.join(own)}." for domain, own in lacking.items() if own]
