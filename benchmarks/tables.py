"""Loading a CSV of numbers for training, beside `pandas.read_csv`, and how that grows with the table."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROWS, COLUMNS, ROUNDS = 100_000, 100, 5


def write_table(path, rows, columns):
    import numpy as np
    import pandas

    random = np.random.default_rng(0)
    frame = pandas.DataFrame(random.normal(size=(rows, columns)).round(6)).add_prefix("x")
    frame.assign(label=random.choice(["no", "yes"], rows), group=random.integers(4, size=rows)).to_csv(
        path, index=False
    )


def bare(path, hparams):
    import pandas

    return pandas.read_csv(path)


def ours(path, hparams):
    """Reading, typing, checking for ids and copies, splitting, and learning the encoding."""
    from asgdro_plugin.config.flags import Job
    from asgdro_plugin.errors import UserError
    from asgdro_plugin.runs.plan import plan

    try:
        return plan(Job(dataset=path, output_dir="", feature_columns=("*",), hparams=hparams)).load()
    except UserError as error:
        return error


def measure_here(name, small, path, hparams):
    """Print the cost of a first and a second load. A small table comes before, so that no import counts."""
    load, seconds = {"bare": bare, "ours": ours}[name], []
    load(small, "{}")
    peaks = [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]
    for _ in range(2):
        started = time.perf_counter()
        is_refused = isinstance(load(path, hparams), Exception)
        seconds.append(time.perf_counter() - started)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    megabytes = (peaks[1] - peaks[0]) / (1e6 if sys.platform == "darwin" else 1e3)
    print(json.dumps([*seconds, megabytes, is_refused]))


def measured(small, cases, *, are_refused=False):
    """Each case's median seconds and megabytes. They take turns, each time in a new process."""
    found = [[] for _ in cases]
    for _ in range(ROUNDS):
        for results, (name, path, hparams) in zip(found, cases, strict=True):
            command = [sys.executable, "-m", "benchmarks.tables", name, small, path, json.dumps(hparams)]
            *costs, is_refused = json.loads(subprocess.check_output(command))
            assert is_refused == are_refused
            results.append(costs)
    return [list(map(statistics.median, zip(*results, strict=True))) for results in found]


def main(folder):
    shapes = [(50, 2), (ROWS, COLUMNS), (ROWS // 10, COLUMNS), (ROWS // 10, COLUMNS * 10), (20, 20_001)]
    small, long, short, wide, too_wide = paths = [
        folder / f"{rows}x{columns}.csv" for rows, columns in shapes
    ]
    with ProcessPoolExecutor(1) as writer:  # A child's peak memory starts at its parent's, so keep that low.
        list(writer.map(write_table, paths, *zip(*shapes, strict=True)))
    cases = [("bare", long, {}), ("ours", long, {}), ("ours", short, {}), ("ours", wide, {})]
    of_pandas, of_long, of_short, of_wide = measured(small, cases)
    for title, costs, base in [
        (f"{ROWS:,} rows of {COLUMNS} numbers, over pandas.read_csv", of_long, of_pandas),
        ("Ten times the rows", of_long, of_short),
        ("Ten times the columns", of_wide, of_short),
    ]:
        print(title)
        for name, cost, other in zip(
            ["first load, s", "second load, s", "peak, MB"], costs, base, strict=True
        ):
            print(f"  {name}: {cost / other:.2f}× ({cost:.2f} over {other:.2f})")
    refusals = [("ours", long, {"max_rows": 1000}), ("ours", too_wide, {})]
    for title, (seconds, *_) in zip(
        ["rows", "columns"], measured(small, refusals, are_refused=True), strict=True
    ):
        print(f"Too many {title}: refused in {seconds:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_here(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
