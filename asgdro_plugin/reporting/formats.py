"""A report as text, in each format."""

import io
import json
from collections.abc import Callable, Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from asgdro_plugin.reporting.results import Report
from asgdro_plugin.reporting.tables import Table, tables_of


def as_table(report: Report) -> str:
    return drawn(tables_of(report))


def drawn(tables: Sequence[Table]) -> str:
    text = io.StringIO()
    console = Console(file=text, width=10_000, color_system=None)  # A number is never cut to fit.
    for table in tables:
        grid = rich.table.Table(box=box.ASCII2, show_edge=False)
        for position, title in enumerate(table.header):
            grid.add_column(Text(title), justify="right" if position else "left")
        for row in table.rows:
            grid.add_row(*map(Text, row))
        console.print(Text(table.title), "", grid, "", sep="\n")
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().rstrip().splitlines())


def as_json(report: Report) -> str:
    return json.dumps([cell.row() for cell in report.cells], indent=2) + "\n"


FORMATS: dict[str, Callable[[Report], str]] = {"table": as_table, "json": as_json}
