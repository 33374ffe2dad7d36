"""A user's table in the shape that the training loop takes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from asgdro_plugin.data.fixed_splits import SPLITS, with_fixed_splits
from asgdro_plugin.data.grouped import Coded, GroupedData
from asgdro_plugin.data.own.manifest import read_manifest
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.data.spec import DataRequest, DatasetSpec


def load_table(spec: DatasetSpec, request: DataRequest, in_memory: Table | None = None) -> GroupedData:
    manifest = read_manifest(Path(spec.name), request, in_memory)
    manifest.check_files_exist()
    census, kind, given = manifest.census, manifest.kind, manifest.given_splits
    coded, names = (census.labels, census.groups, census.splits), (census.class_names, census.group_names)
    sources = kind.table_sources(census)
    data = with_fixed_splits(sources, *coded, *names, manifest.domain_of_group, may_lack_labels=True)
    supplied = Coded(np.full(len(census.labels), -1) if given is None else given, SPLITS)
    return replace(
        data,
        listing=data.listing._replace(facts=[Coded(census.labels, census.class_names), supplied]),
        inputs_digest=manifest.digest_of_inputs(),
        split_csv=manifest.split_as_csv(),
        reading=[*census.in_words(), *kind.in_words(sources)],
        warnings=[*census.warnings(), *kind.warnings(census)],
    )
