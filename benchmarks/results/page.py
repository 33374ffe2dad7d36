"""The tables made from those files. A comment above each table names its kind, its files and its columns."""

import re
from pathlib import Path
from statistics import fmean

from asgdro_plugin.reporting.curvature import POOLS, mean_and_error
from asgdro_plugin.reporting.intervals import over_trials
from asgdro_plugin.reporting.results import standard_error
from asgdro_plugin.reporting.tables import METRIC_TITLES
from benchmarks.results.figures import HIDDEN, REFERENCES, read, references_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TITLES = METRIC_TITLES | {"acc_wg": "Worst group", "adj_acc_avg": "Weighted average", "Avg": "Mean"}
TITLES |= {"last": "At the last step", "A": "Art", "C": "Cartoon", "P": "Photo", "S": "Sketch"}
SUMMARISED = ("ERM", *reversed(REFERENCES), "ASGDRO")


def methods(request):
    """`FILE COLUMN...`: a line for each method. The last column is the one that is compared."""
    name, *columns = request.split()
    rows = read(name)
    shown = [name for name in REFERENCES if name in rows]
    yield ["Method", *(TITLES.get(column, column) for column in columns), *_difference_titles(shown)]
    for name, row in sorted(rows.items(), key=lambda item: item[0].endswith(HIDDEN)):
        title = name + "".join(f" ({mark})" for mark in row["marks"] if mark not in name)
        yield [title, *(_score(row, c) for c in columns), *_differences(rows, name, shown, columns[-1])]


def scores(request):
    """Lines of `FILE COLUMN TITLE`: ASGDRO and its nearest rivals on each."""
    yield ["", *SUMMARISED]
    for rows, column, title in _lines(request):
        yield [title, *(_score(rows[name], column) if name in rows else "" for name in SUMMARISED)]


def differences(request):
    """Lines of `FILE COLUMN TITLE`: ASGDRO's score on each, and its lead over those rivals."""
    yield ["", "ASGDRO", *_difference_titles(REFERENCES)]
    for rows, column, title in _lines(request):
        yield [title, _score(rows["ASGDRO"], column), *_differences(rows, "ASGDRO", REFERENCES, column)]


def validation(request):
    """`FILE COLUMN...`: a line for each setting that was tried."""
    name, *columns = request.split()
    yield ["On validation", *(TITLES[column] for column in columns)]
    for title, row in read(name).items():
        yield [title, *(_mean(row[column]) if column in row else "" for column in columns)]


def hessian(request):
    """`FILE`"""
    ranks = ("Largest", "Second")
    yield ["Method", *(f"{rank}: {pool}" if pool == POOLS[0] else pool for rank in ranks for pool in POOLS)]
    for name, row in read(request.strip()).items():
        by_rank = zip(*(zip(*row[pool], strict=True) for pool in POOLS), strict=True)
        yield [name, *(mean_and_error(trials) for pools in by_rank for trials in pools)]


KINDS = {kind.__name__: kind for kind in (methods, scores, differences, validation, hessian)}
TABLE = re.compile(rf"^(<!-- ({'|'.join(KINDS)}):([^>]+)-->\n)(?:\|.*\n)*", re.MULTILINE)


def with_tables(page):
    def remade(found):
        header, *body = KINDS[found[2]](found[3])
        return found[1] + "".join(
            f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *body)
        )

    return TABLE.sub(remade, page)


def _lines(request):
    for line in request.strip().splitlines():
        name, column, title = line.split(maxsplit=2)
        yield read(name), column, title


def _score(row, column):
    return _mean(row["test"][column])


def _mean(trials):
    return f"{fmean(trials):.1f} ± {standard_error(trials):.1f}"


def _difference_titles(references):
    return [title for name in references for title in (f"Less {name}, over trials", "over examples")]


def _differences(rows, name, references, column):
    for reference in map(references_of(name, rows).get, references):
        yield from ("", "") if reference in (name, None) else _intervals(rows[name], rows[reference], column)


def _intervals(own, other, column):
    if own["trials"] != other["trials"]:
        raise SystemExit(f"{own['row']} and {other['row']} have different trials. Finish the sweep.")
    gaps = [a - b for a, b in zip(own["test"][column], other["test"][column], strict=True)]
    examples = own["over_examples"].get(other["row"], {}).get(column)
    texts = [
        "{:+.1f} [{:+.1f}, {:+.1f}]".format(fmean(gaps), *over_trials(gaps)),
        "[{:+.1f}, {:+.1f}]".format(*examples) if examples else "none",
    ]
    # A bound that rounds to 0 keeps its sign, which says whether the interval holds 0.
    return [text.replace("-0.0 [", "+0.0 [").replace("-", "−") for text in texts]
