"""What the start-up hook adds to Python's start: two empty environments, one with the hook, in turns."""

import shutil
import statistics
import subprocess
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 200

with tempfile.TemporaryDirectory() as scratch:
    times = {"without": [], "with": []}
    for name in times:
        venv.create(Path(scratch, name), symlinks=True)
    (packages,) = Path(scratch, "with").glob("lib/*/site-packages")
    shutil.copytree(ROOT / "asgdro_plugin", packages / "asgdro_plugin")
    shutil.copytree(ROOT / "startup", packages, dirs_exist_ok=True)
    for _ in range(ROUNDS):
        for name, samples in times.items():
            started = time.perf_counter()
            subprocess.run([Path(scratch, name, "bin", "python"), "-c", "pass"], check=True)
            samples.append(1000 * (time.perf_counter() - started))

# Differences within each pair, since a machine's speed drifts by more than the hook costs.
added = statistics.median(hooked - plain for plain, hooked in zip(*times.values(), strict=True))
plain = statistics.median(times["without"])
print(f"{plain:.1f} ms without the hook, {added:+.1f} ms with it: {1 + added / plain:.2f}×")
