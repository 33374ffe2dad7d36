"""The summary and warnings of any data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from asgdro_plugin.data.custom.coded_table import read_coded_table
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inputs.images import ImageFiles
from asgdro_plugin.data.inputs.kinds import kind_of
from asgdro_plugin.data.metrics import metric_named
from asgdro_plugin.data.spec import DataRequest, DatasetSpec
from asgdro_plugin.data.summary import DataSummary


def inspected(spec: DatasetSpec, request: DataRequest, *, opens_files: bool) -> tuple[DataSummary, list[str]]:
    """The summary, and warnings of what would spoil a run."""
    if spec.is_table:  # Without torch, which would cost more than reading a million rows.
        request = request if opens_files else replace(request, file_digests=None)
        coded_table = read_coded_table(Path(spec.name), request)
        summary, kind, warnings = coded_table.summary, coded_table.bound.kind, []
    else:
        data = spec.load(request)
        summary, kind, warnings = _summary_of(data), kind_of(data.task).of(request.hparams), [*data.warnings]
    warnings += summary.warnings()
    if len(summary.inputs):
        warnings += [*kind.warnings(summary), *(kind.flaws(summary) if opens_files else ())]
    return summary, warnings


def _summary_of(data: GroupedData) -> DataSummary:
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
    holds_out_groups = not metric_named(data.selection_metric).is_of_worst_group
    names = data.task.class_names, examples.group_names, list(splits)
    return DataSummary(*names, *coded, files, holds_out_groups, reading=data.reading)
