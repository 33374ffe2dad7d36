"""A user's folder or table in the shape that the training loop takes."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from asgdro_plugin.data.domain_folders import load_domains
from asgdro_plugin.data.fixed_splits import splits_by_name, with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData, Source
from asgdro_plugin.data.own.manifest import read_manifest
from asgdro_plugin.data.pictures import Decoder
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.data.text import Texts
from asgdro_plugin.data.transforms import DEFAULT_IMAGE_SIZE, image_sources

log = logging.getLogger(__name__)


def _decoder(request: DataRequest) -> Decoder:
    return Decoder(as_viewer=True, max_megapixels=request.hparams.max_megapixels)


def load_folder(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    return load_domains(Path(spec.name), spec, request, "own", _decoder(request))


def load_table(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    manifest = read_manifest(Path(spec.name), request)
    manifest.check_files_exist()
    census, size = manifest.census, request.hparams.image_size or DEFAULT_IMAGE_SIZE
    for warning in census.warnings():
        log.warning("%s", warning)
    sources: tuple[Source, Source]
    if census.files:
        sources = image_sources(census.files, "own", request.hparams, _decoder(request))
    else:
        sources = (Texts(census.texts or (), request.hparams),) * 2
    labels, groups = torch.from_numpy(census.labels), torch.from_numpy(census.groups)
    data = with_fixed_splits(
        splits_by_name(census.split_names, census.splits, labels, groups, *sources),
        (3, size, size) if census.files else (),
        census.class_names,
        census.group_names,
        manifest.domain_of_group,
        preprocessing="own" if census.files else "text",
    )
    return replace(
        data,
        inputs_digest=manifest.digest_of_inputs(),
        split_csv=manifest.split_as_csv() if manifest.made_split else None,
    )
