"""``asgdro inspect``"""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from asgdro_plugin.data.census import Codes
from asgdro_plugin.data.inspection import inspected
from asgdro_plugin.reporting.formats import drawn
from asgdro_plugin.reporting.tables import Table
from asgdro_plugin.training.job import DataFlags, Job
from asgdro_plugin.training.plan import plan

log = logging.getLogger(__name__)
ROWS_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class Options(DataFlags):
    """Show a data set's classes, splits and groups, and warn of what would spoil a run."""

    format: Literal["table", "json"] = "table"
    """How to print the counts. JSON has every group, and the warnings too."""
    skip_files: bool = False
    """Do not open the images, which takes long for a large data set."""


def main(options: Options) -> None:
    flags = {name: value for name, value in asdict(options).items() if name in DataFlags.__dataclass_fields__}
    checked = plan(Job(output_dir=Path(os.devnull), **flags))
    census, warnings = inspected(checked.dataset, checked.request, opens_files=not options.skip_files)

    def counts(names: Sequence[str], codes: Codes) -> dict[str, dict[str, int]]:
        by_split = zip(census.split_names, census.counts(codes, len(names)).tolist(), strict=True)
        return {split: dict(zip(names, row, strict=True)) for split, row in by_split if any(row)}

    def table(kind: str, names: Sequence[str], by_split: dict[str, dict[str, int]]) -> Table:
        rows = [[name, *(f"{split[name]:,}" for split in by_split.values())] for name in names[:ROWS_SHOWN]]
        total = ["All", *(f"{sum(split.values()):,}" for split in by_split.values())]
        cut = f", the first {ROWS_SHOWN} of {len(names):,} (--format json has all)"
        title = f"Examples by {kind.lower()}{cut if len(names) > ROWS_SHOWN else ''}"
        return Table(title, [kind, *by_split], [*rows, total])

    by_group = counts(census.group_names, census.groups)
    by_class = counts(census.class_names, census.labels) if census.class_names else {}
    if options.format == "json":
        names = {"classes": list(census.class_names), "groups": list(census.group_names)}
        counted = {"counts": by_group, "class_counts": by_class}
        print(json.dumps({**names, **counted, "reading": census.in_words(), "warnings": warnings}, indent=2))
    else:
        classes = [table("Class", census.class_names, by_class)] if by_class else []
        print(*census.in_words(), "", sep="\n")
        print(drawn([*classes, table("Group", census.group_names, by_group)]), end="", flush=True)
    for warning in warnings:
        log.warning("%s", warning)
