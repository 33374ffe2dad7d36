"""The tables made from those files. A comment above each table names its kind, its files and its columns."""

import re
from pathlib import Path
from statistics import fmean

from asgdro_plugin.reports.curvature import POOLS, mean_and_error
from asgdro_plugin.reports.intervals import over_trials
from asgdro_plugin.reports.results import AVERAGE, standard_error
from benchmarks.results.figures import HIDDEN, REFERENCES, read, references_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SUMMARISED = ("ERM", *reversed(REFERENCES), "ASGDRO")


def methods(sources):
    """A line for each row of the files, and a column for each source."""
    yield ["", *(title for _, _, title in sources)]
    rows_by_name = {name: row for rows, _, _ in reversed(sources) for name, row in rows.items()}
    names = dict.fromkeys(name for rows, _, _ in sources for name in rows)
    for name in sorted(names, key=lambda name: name.endswith(HIDDEN)):
        marks = [f" ({mark})" for mark in rows_by_name[name].get("marks", ()) if mark not in name]
        yield [name + "".join(marks), *(_cell(rows.get(name), column) for rows, column, _ in sources)]


def scores(sources):
    """A line for each source, with ASGDRO and its nearest rivals."""
    yield ["", *SUMMARISED]
    for rows, column, title in sources:
        yield [title, *(_cell(rows.get(name), column) for name in SUMMARISED)]


def differences(sources):
    """A line for each source, with ASGDRO's lead. A title that ends in ", hidden layer" takes those rows."""
    lines = [
        ["", *(title for name in REFERENCES for title in (f"Less {name}, over trials", "over examples"))]
    ]
    for rows, column, title in sources:
        name = "ASGDRO" + HIDDEN if title.endswith(HIDDEN) else "ASGDRO"
        cells = [title]
        for reference in references_of(name, rows).values():
            cells += _intervals(rows[name], rows[reference], column) if reference else ["", ""]
        lines.append(cells)
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    yield from zip(*columns, strict=True)


KINDS = {kind.__name__: kind for kind in (methods, scores, differences)}
TABLE = re.compile(rf"^(<!-- ({'|'.join(KINDS)}):([^>]+)-->\n)(?:\|.*\n)*", re.MULTILINE)


def requests_in(comment):
    """The file, column and title on each line of a table's comment."""
    return [line.split(maxsplit=2) for line in comment.strip().splitlines()]


def with_tables(page):
    def remade(found):
        sources = [(read(file), column, title) for file, column, title in requests_in(found[3])]
        header, *body = KINDS[found[2]](sources)
        return found[1] + _line(header) + "|---" * len(header) + "|\n" + "".join(map(_line, body))

    return TABLE.sub(remade, page)


def _line(cells):
    return f"| {' | '.join(cells)} |\n"


def _cell(row, column):
    """A test score, a validation score or a pool's largest eigenvalue, whichever the row's file keeps."""
    if row is None or _awaits(row, column):
        return ""
    if column in POOLS:
        return mean_and_error([eigenvalues[0] for eigenvalues in row[column]])
    trials = row["test"][column] if "test" in row else row[column]
    if len(trials) == 1:
        return f"{trials[0]:.2f}"
    return f"{fmean(trials):.1f} ± {standard_error(trials):.1f}"


def _awaits(row, column):
    """Whether the row is recorded in pieces, and the column needs one that has not run."""
    to_run = row.get("domains_to_run", ())
    return column in to_run or bool(to_run and column == AVERAGE)


def _intervals(own, other, column):
    if own["trials"] != other["trials"]:
        raise SystemExit(f"{own['row']} and {other['row']} have different trials. Finish the sweep.")
    gaps = [a - b for a, b in zip(own["test"][column], other["test"][column], strict=True)]
    examples = own["over_examples"].get(other["row"], {}).get(column)
    texts = [
        "{:+.1f} [{:+.1f}, {:+.1f}]".format(fmean(gaps), *over_trials(gaps)),
        "[{:+.1f}, {:+.1f}]".format(*examples) if examples else "",
    ]
    # A bound that rounds to 0 keeps its sign, which says whether the interval holds 0.
    return [text.replace("-0.0 [", "+0.0 [").replace("-", "−") for text in texts]
