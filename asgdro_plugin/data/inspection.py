"""Taking the census of any data set, and looking inside its files."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asgdro_plugin import progress
from asgdro_plugin.data.census import Census, some_of
from asgdro_plugin.data.own.manifest import read_manifest
from asgdro_plugin.data.pictures import Decoder, is_cut_off, reading
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    from asgdro_plugin.data.grouped import GroupedData


def census_of(spec: DatasetSpec, request: DataRequest) -> Census:
    if spec.is_table:  # Without torch, which would cost more than reading a million rows.
        return read_manifest(Path(spec.name), request).census
    return _of_loaded(spec.load(request), request)


def _of_loaded(data: "GroupedData", request: DataRequest) -> Census:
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
    paths = getattr(data.train.source, "paths", None) if data.task.preprocessing != "none" else None
    return Census(
        data.task.class_names,
        group_names,
        names,
        np.concatenate([split.targets.flatten().long().numpy() for _, split, _ in parts]),
        groups,
        roles,
        files=paths and [paths[row] for _, split, _ in parts for row in split.rows.tolist()],
        holds_out_groups=data.selection_keys[0] not in ("val_worst_group_acc", "val_acc_wg"),
    )


def file_warnings(census: Census, decoder: Decoder) -> Iterator[str]:
    """Decodes every image, as training would."""
    if not census.files:
        return
    problems, contents, cut_off = [], [], []
    first_name: dict[bytes, str] = {}
    with progress.task("Reading images", len(census.files)) as advance:
        for row, path in enumerate(census.files):
            key: object = row
            try:
                with reading(path):
                    content = Path(path).read_bytes()
                decoder(path, content)
                cut_off += [path] * is_cut_off(content)
                digest = hashlib.sha256(content).digest()
                is_same_file = first_name.get(digest) == path  # The census names those.
                first_name.setdefault(digest, path)
                key = row if is_same_file else digest
            except UserError as error:
                problems.append(str(error).removesuffix(" Replace or remove it.").rstrip("."))
            contents.append(key)
            advance(1)
    if cut_off:
        yield f"{len(cut_off):,} file(s) are cut off, and load only in part: {some_of(cut_off)}."
    if problems:
        yield f"{len(problems):,} unreadable file(s), any of which would stop a run: {some_of(problems)}."
    yield from census.shared_by_splits("Copies of one picture", contents, census.files.__getitem__)
