from pathlib import Path

import numpy as np
import tyro

from benchmarks.results import ensembles, figures, page


def record(name: str, runs: Path, /, add: bool = False):
    """Writes docs/results/NAME.jsonl from a sweep's folder, a line a row. --add keeps its other rows."""
    figures.write(name, figures.accuracies(runs), add=add)


def record_validation(name: str, runs: Path, /, add: bool = False, prefix: str = ""):
    """The same with validation scores alone, to choose a setting. `prefix` starts each row's name."""
    rows = figures.validation_scores(runs)
    figures.write(name, {prefix + row: scores for row, scores in rows.items()}, add=add)


def record_votes(name: str, runs: Path, /, voters: int = 5, add: bool = False):
    """The same for one row's trials, alone and voting. Their number must be a multiple of `voters`."""
    figures.write(name, ensembles.votes(runs, voters), add=add)


def join_features(table: Path, runs: list[Path], /):
    """Writes an .npz with the runs' frozen features side by side, and no test example."""
    np.savez(table, **ensembles.joined_features(runs))


def record_hessian(name: str, measured: Path, /, add: bool = False):
    """Writes docs/results/NAME.jsonl from the output of `asgdro hessian --format json`."""
    figures.write(name, figures.eigenvalues(measured), add=add)


def tables():
    """Makes the tables in README.md and docs/ again."""
    for path in page.PAGES:
        path.write_text(page.with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    commands = (record, record_validation, record_votes, join_features, record_hessian, tables)
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in commands})
