"""``asgdro inspect``"""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from asgdro_plugin.config.declaring import Flag, values_of
from asgdro_plugin.config.flags import DataFlags, Job
from asgdro_plugin.data.custom.inspection import inspected
from asgdro_plugin.data.grouped import Codes
from asgdro_plugin.reports.formats import drawn
from asgdro_plugin.reports.tables import Table
from asgdro_plugin.runs.plan import plan

log = logging.getLogger(__name__)
ROWS_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class Options(DataFlags):
    format: Annotated[
        Literal["table", "json"], Flag("How to print the counts. JSON has every group, and the warnings too.")
    ] = "table"
    skip_files: Annotated[bool, Flag("Do not open the images, which takes long for a large data set.")] = (
        False
    )


def main(options: Options) -> None:
    """Show a data set's columns, classes, splits and groups, and warn of what would spoil a run.

    Examples:
        asgdro inspect --dataset photos.csv
        asgdro inspect --dataset people.csv --feature_columns '*' --groupby label sex
    """
    checked = plan(Job(output_dir=Path(os.devnull), **values_of(DataFlags, options)))
    summary, warnings = inspected(checked.dataset, checked.request, opens_files=not options.skip_files)

    def counts(names: Sequence[str], codes: Codes) -> dict[str, dict[str, int]]:
        by_split = zip(summary.split_names, summary.counts(codes, len(names)).tolist(), strict=True)
        return {split: dict(zip(names, row, strict=True)) for split, row in by_split if any(row)}

    def table(kind: str, names: Sequence[str], by_split: dict[str, dict[str, int]]) -> Table:
        rows = [[name, *(f"{split[name]:,}" for split in by_split.values())] for name in names[:ROWS_SHOWN]]
        total = ["All", *(f"{sum(split.values()):,}" for split in by_split.values())]
        cut = f", the first {ROWS_SHOWN} of {len(names):,} (--format json has all)"
        title = f"Examples by {kind.lower()}{cut if len(names) > ROWS_SHOWN else ''}"
        return Table(title, [kind, *by_split], [*rows, total])

    by_group = counts(summary.group_names, summary.groups)
    by_class = counts(summary.class_names, summary.labels) if summary.class_names else {}
    columns = summary.schema.columns() if summary.schema else []
    if options.format == "json":
        names = {"classes": list(summary.class_names), "groups": list(summary.group_names)}
        counted = {"counts": by_group, "class_counts": by_class, "columns": columns}
        print(json.dumps({**names, **counted, "reading": summary.in_words(), "warnings": warnings}, indent=2))
    else:
        classes = [table("Class", summary.class_names, by_class)] if by_class else []
        print(*summary.in_words(), "", sep="\n")
        print(
            drawn([*_columns_table(columns), *classes, table("Group", summary.group_names, by_group)]),
            end="",
            flush=True,
        )
    for warning in warnings:
        log.warning("%s", warning)


def _columns_table(columns: Sequence[dict[str, str]]) -> list[Table]:
    if not columns:
        return []
    cut = f", the first {ROWS_SHOWN} of {len(columns):,} (--format json has all)" * (
        len(columns) > ROWS_SHOWN
    )
    rows = [list(column.values()) for column in columns[:ROWS_SHOWN]]
    return [Table(f"Columns{cut}", ["Column", "Role", "Type", "Why"], rows, is_numeric=False)]
