"""Taking the census of any data set."""

from pathlib import Path

import numpy as np

from asgdro_plugin.data.census import Census
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.data.inputs.registry import kind_of
from asgdro_plugin.data.own.manifest import read_manifest
from asgdro_plugin.data.spec import DataRequest, DatasetSpec


def inspected(spec: DatasetSpec, request: DataRequest, *, opens_files: bool) -> tuple[Census, list[str]]:
    """The census, and warnings of what would spoil a run."""
    if spec.is_table:  # Without torch, which would cost more than reading a million rows.
        manifest = read_manifest(Path(spec.name), request)
        census, kind = manifest.census, manifest.kind
    else:
        data = spec.load(request)
        census, kind = _census_of(data, request), kind_of(data.task).of(request.hparams)
    warnings = list(census.warnings())
    if census.inputs:
        warnings += [*kind.repeats(census), *(kind.flaws(census) if opens_files else ())]
    return census, warnings


def _census_of(data: GroupedData, request: DataRequest) -> Census:
    if data.environments:
        names, group_names = ["train", "val", "test"], list(data.environments)
        parts = []
        for key, split in data.evaluation.items():
            env, part = key.removeprefix("env").split("_")
            role = 2 if int(env) in request.test_envs else int(part == "out")
            parts.append((role, split, np.full(len(split), int(env))))
    else:
        splits = {"train": data.train, "val": data.evaluation["val"], **data.evaluation}
        every, group_names = data.every_group() if data.every_group else (None, list(data.task.group_names))
        names = list(splits)
        parts = [
            (i, s, s.groups.numpy() if every is None else every[s.rows])
            for i, s in enumerate(splits.values())
        ]
    roles, groups = (
        np.repeat([p[0] for p in parts], [len(p[1]) for p in parts]),
        np.concatenate([p[2] for p in parts]),
    )
    paths = data.train.source.paths if isinstance(data.train.source, ImageFiles) else None
    return Census(
        data.task.class_names,
        group_names,
        names,
        np.concatenate([split.targets.flatten().long().numpy() for _, split, _ in parts]),
        groups,
        roles,
        [paths[row] for _, split, _ in parts for row in split.rows.tolist()] if paths else (),
        holds_out_groups=data.selection_keys[0] not in ("val_worst_group_acc", "val_acc_wg"),
    )
