"""A report as text, in each format. A user's names stay text in all of them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from asgdro_plugin.files import csv_safe
from asgdro_plugin.reports.results import Report
from asgdro_plugin.reports.tables import Table, selections_of, tables_of

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # After a row's end it would open an option.
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}
_HYPHEN_AS_SIGN = re.compile(r"(?<!\w)-(?=\d)")


def _tables(report: Report, details: bool) -> list[Table]:
    return tables_of(report) + (selections_of(report) if details else [])


def drawn(tables: Sequence[Table]) -> str:
    """The tables as plain text, for a terminal."""
    text = io.StringIO()
    console = Console(file=text, width=10_000, color_system=None)  # A number is never cut to fit.
    for table in tables:
        grid = rich.table.Table(box=box.ASCII2, show_edge=False)
        for position, title in enumerate(table.header):
            grid.add_column(Text(title), justify="right" if position and table.is_numeric else "left")
        for row in table.rows:
            grid.add_row(*map(Text, row))
        console.print(Text(table.title), "", grid, "", sep="\n")
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().rstrip().splitlines())


def as_table(report: Report, details: bool) -> str:
    return drawn(_tables(report, details)) + "".join(f"\n{line}\n" for line in report.lacking)


def as_json(report: Report, details: bool) -> str:
    return json.dumps(report.rows(details), indent=2) + "\n"


def as_csv(report: Report, details: bool) -> str:
    rows = report.rows(details)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(json.dumps(v) if isinstance(v, list) else csv_safe(v) for v in row.values())
    return text.getvalue()


def in_markdown(tables: Sequence[Table], remarks: Sequence[str] = ()) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~#$])", r"\\\1", " ".join(text.splitlines()))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    blocks = []
    for table in tables:
        rule = ["---", *["---:" if table.is_numeric else "---"] * (len(table.header) - 1)]
        header, *body = (line([escaped(cell) for cell in row]) for row in (table.header, *table.rows))
        blocks += [f"### {escaped(table.title)}", "\n".join([header, line(rule), *body])]
    return "\n\n".join([*blocks, *(f"- {escaped(remark)}" for remark in remarks)]) + "\n"


def as_latex(report: Report, details: bool) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    lines = [r"% Needs \usepackage{booktabs}.", *(f"% {' '.join(r.splitlines())}" for r in report.remarks)]
    labels = Counter[str]()
    for table in _tables(report, details):
        label = "-".join(re.findall("[a-z0-9]+", table.label.lower()))
        labels[label] += 1  # Names that differ in other characters alone
        label += f":{labels[label]}" if labels[label] > 1 else ""
        columns = "l" + ("r" if table.is_numeric else "l") * (len(table.header) - 1)
        rows = [list(map(escaped, row)) for row in table.rows]
        for cells in rows if table.is_numeric else ():
            cells[1:] = (_HYPHEN_AS_SIGN.sub("$-$", figure) for figure in cells[1:])
        for row, column in table.best:
            rows[row][column] = rf"\textbf{{{rows[row][column]}}}"
        header, *body = (" & ".join(row) + r" \\" for row in (map(escaped, table.header), *rows))
        lines += ["", r"\begin{table}", r"\centering", rf"\caption{{{escaped(table.title)}.}}"]
        lines += [rf"\label{{tab:{label}}}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def as_html(report: Report, details: bool) -> str:
    """The report as one page. It always has the details, folded away."""
    from asgdro_plugin.reports.html.page import render  # It loads matplotlib.

    return render(report)


def in_ascii(page: str) -> str:
    """Character references survive any console's or shell's encoding."""
    return page.encode("ascii", "xmlcharrefreplace").decode()


FORMATS: dict[str, Callable[[Report, bool], str]] = {
    "table": as_table,
    "json": as_json,
    "csv": as_csv,
    "markdown": lambda report, details: in_markdown(_tables(report, details), report.remarks),
    "latex": as_latex,
    "html": as_html,
}
