from pathlib import Path

import tyro

from benchmarks.results import figures, page


def record(name: str, runs: Path, /, add: bool = False):
    """Writes docs/results/NAME.jsonl from a sweep's folder, a line a row.

    --add keeps its other rows and held-out domains, so that a long sweep can be run in pieces.
    """
    figures.write(name, figures.accuracies(runs), add=add)


def record_validation(name: str, runs: Path, /, add: bool = False, prefix: str = ""):
    """The same with validation scores alone, to choose a setting. `prefix` starts each row's name."""
    rows = figures.validation_scores(runs)
    figures.write(name, {prefix + row: scores for row, scores in rows.items()}, add=add)


def record_hessian(name: str, measured: Path, /, add: bool = False):
    """Writes docs/results/NAME.jsonl from the output of `asgdro hessian --format json`."""
    figures.write(name, figures.eigenvalues(measured), add=add)


def tables():
    """Makes the tables in README.md and docs/ again."""
    for path in page.PAGES:
        path.write_text(page.with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    commands = (record, record_validation, record_hessian, tables)
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in commands})
