"""Reading and counting a table of a million rows, as a whole command, beside a bare pass of Python's csv."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 1_000_000

with tempfile.TemporaryDirectory() as scratch:
    table = Path(scratch, "large.csv")
    with table.open("w", newline="") as file:
        sentence = "a sentence of ordinary length, with a comma in it and the number"
        csv.writer(file).writerow(["text", "label", "group"])
        csv.writer(file).writerows([f"{sentence} {i}", i % 7, f"site {i % 1000}"] for i in range(ROWS))

    started = time.perf_counter()
    with table.open(newline="") as file:
        sum(1 for _ in csv.reader(file))
    bare = time.perf_counter() - started

    for title, flags in [
        ("Read and counted", []),
        ("Refused at max_rows 1,000", ["--hparams", '{"max_rows": 1000}']),
    ]:
        started = time.perf_counter()
        command = [sys.executable, "-m", "asgdro_plugin", "inspect", "--dataset", table, *flags]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        assert os.waitstatus_to_exitcode(status) == (2 if flags else 0)
        peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(f"{title}: {seconds:.1f} s, {seconds / bare:.1f}× the bare pass, at a peak of {peak:.0f} MB")
