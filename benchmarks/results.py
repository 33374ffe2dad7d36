"""Keeps each trial's figures from a finished sweep, and makes the manual's tables from them."""

import json
import re
from pathlib import Path
from statistics import fmean

import tyro

from asgdro_plugin.reporting.comparison import compare
from asgdro_plugin.reporting.intervals import over_trials
from asgdro_plugin.reporting.results import build_report, standard_error
from asgdro_plugin.reporting.runs import grouped
from asgdro_plugin.reporting.tables import METRIC_TITLES

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
FIGURES = PAGE.with_suffix("")
REFERENCES = ("GroupDRO", "balanced ERM")
HIDDEN = ", hidden layer"
# A comment names the file and the columns. The last column is the one that is compared.
TABLE = re.compile(r"^(<!-- table: (.+) -->\n)(?:\|.*\n)*", re.MULTILINE)


def references_of(name, rows):
    """A row with a hidden layer is compared with rows that have it too."""
    alike = (reference + HIDDEN * name.endswith(HIDDEN) for reference in REFERENCES)
    return dict(zip(REFERENCES, (each if each in rows else None for each in alike), strict=True))


def figures_of(runs):
    report = build_report(runs, is_compared=True)
    report.cells = [cell for cell in report.cells if cell.selection in ("validation", "training_domain")]
    if report.left_out or len({cell.dataset for cell in report.cells}) != 1:
        raise SystemExit("\n".join([f"{runs} must be one finished sweep on one data set.", *report.warnings]))
    by_row = grouped(report.cells, lambda cell: cell.example.variant)
    rows = {name: _row(cells, report) for name, cells in by_row.items()}
    for reference in {each for name in rows for each in references_of(name, rows).values() if each}:
        compare(report, reference)
        for cell in report.cells:
            name, interval = cell.example.variant, cell.difference and cell.difference.over_examples
            if interval and name != reference and reference in references_of(name, rows).values():
                by_column = rows[name]["over_examples"].setdefault(reference, {})
                by_column[cell.test_env or cell.metric] = [round(end, 3) for end in interval]
    return rows


def _row(cells, report):
    searched = [run.hparams for run in report.searches if run.variant == cells[0].example.variant]
    varied = sorted({name for each in searched for name in each if each[name] != searched[0].get(name)})
    picks = {cell.test_env or "all": cell.picks for cell in cells if cell.picks}
    return {
        "marks": list(cells[0].example.marks),
        "trials": [str(trial) for trial in cells[0].by_trial],
        "test": {cell.test_env or cell.metric: [round(v, 3) for v in cell.values] for cell in cells},
        "validation": {env: [round(100 * pick.validation, 3) for pick in own] for env, own in picks.items()},
        "winner": {env: {name: own[0].run.hparams[name] for name in varied} for env, own in picks.items()},
        "over_examples": {},
    }


def table_of(rows, columns):
    shown = [name for name in REFERENCES if name in rows]
    header = ["Method", *(METRIC_TITLES.get(column, column) for column in columns)]
    header += [title for name in shown for title in (f"Less {name}, over trials", "over examples")]
    lines = [header, ["---"] * len(header)]
    for name, row in sorted(rows.items(), key=lambda item: item[0].endswith(HIDDEN)):
        scores = [row["test"][column] for column in columns]
        line = [name + "".join(f" ({mark})" for mark in row["marks"] if mark not in name)]
        line += [f"{fmean(values):.1f} ± {standard_error(values):.1f}" for values in scores]
        for reference in map(references_of(name, rows).get, shown):
            line += (
                ["", ""] if reference in (name, None) else _differences(rows, name, reference, columns[-1])
            )
        lines.append(line)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _differences(rows, name, reference, column):
    own, other = rows[name], rows[reference]
    if own["trials"] != other["trials"]:
        raise SystemExit(f"{name} and {reference} have different trials. Finish the sweep.")
    gaps = [a - b for a, b in zip(own["test"][column], other["test"][column], strict=True)]
    examples = own["over_examples"].get(reference, {}).get(column)
    texts = [
        "{:+.1f} [{:+.1f}, {:+.1f}]".format(fmean(gaps), *over_trials(gaps)),
        "[{:+.1f}, {:+.1f}]".format(*examples) if examples else "none",
    ]
    return [text.replace("-0.0", "+0.0").replace("-", "−") for text in texts]


def with_tables(page):
    def remade(found):
        name, *columns = found[2].split()
        lines = (FIGURES / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
        return found[1] + table_of({row["row"]: row for row in map(json.loads, lines)}, columns)

    return TABLE.sub(remade, page)


def record(name: str, runs: Path, /):
    """Writes docs/results/NAME.jsonl from a sweep's folder, with a line for each row."""
    lines = (json.dumps({"row": row, **figures}) + "\n" for row, figures in figures_of(runs).items())
    (FIGURES / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")


def tables():
    """Makes the tables in docs/results.md again."""
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"record": record, "tables": tables})
