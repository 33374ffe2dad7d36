"""A user's table in the shape that the training loop takes."""

import logging
from dataclasses import replace
from pathlib import Path

from asgdro_plugin.data.fixed_splits import with_fixed_splits
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.own.manifest import read_manifest
from asgdro_plugin.data.spec import DataRequest, DatasetSpec

log = logging.getLogger(__name__)


def load_table(spec: DatasetSpec, request: DataRequest) -> GroupedData:
    manifest = read_manifest(Path(spec.name), request)
    manifest.check_files_exist()
    census, kind = manifest.census, manifest.kind
    for warning in [*census.warnings(), *kind.warnings(census)]:
        log.warning("%s", warning)
    coded, names = (census.labels, census.groups, census.splits), (census.class_names, census.group_names)
    data = with_fixed_splits(kind.table_sources(census), *coded, *names, manifest.domain_of_group)
    made = manifest.split_as_csv() if manifest.made_split else None
    return replace(data, inputs_digest=manifest.digest_of_inputs(), split_csv=made)
