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
        census, kind, warnings = manifest.census, manifest.kind, []
    else:
        data = spec.load(request)
        census, kind, warnings = _census_of(data), kind_of(data.task).of(request.hparams), [*data.warnings]
    warnings += census.warnings()
    if census.inputs:
        warnings += [*kind.warnings(census), *(kind.flaws(census) if opens_files else ())]
    return census, warnings


def _census_of(data: GroupedData) -> Census:
    from asgdro_plugin.data.examples import Examples, joined

    examples = Examples.of(data)
    splits = {name: examples.splits[name] for name in ("train", "val")} | examples.splits
    if data.environments:  # A held-out domain counts whole.
        del splits["out"]
        splits |= {"test": splits.pop("held_out")} if "held_out" in splits else {}
    every, source = joined(list(splits.values())), examples.source
    roles = np.repeat(range(len(splits)), [len(split) for split in splits.values()])
    files = [source.paths[row] for row in every.rows.tolist()] if isinstance(source, ImageFiles) else ()
    coded = every.targets.flatten().long().numpy(), every.groups.numpy(), roles
    holds_out_groups = data.selection_keys[0] not in ("val_worst_group_acc", "val_acc_wg")
    names = data.task.class_names, examples.group_names, list(splits)
    return Census(*names, *coded, files, holds_out_groups, reading=data.reading)
