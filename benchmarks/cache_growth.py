"""How a frozen run's time and memory grow with its data."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = (1_000, 10_000)


def growth(size, scratch):
    """A small network with most blocks trained, so that the cache is large beside the model."""
    random = np.random.default_rng(0)
    for i in range(size):
        Image.fromarray(random.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(scratch / f"{i}.png")
    rows = "".join(f"{i}.png,{i % 2},{i % 3}\n" for i in range(size))
    (scratch / "all.csv").write_text(f"path,label,group\n{rows}")
    hparams = {"backbone": "small_cnn", "image_size": 96, "trainable_blocks": 5, "epochs": 1}
    flags = [
        "--dataset",
        scratch / "all.csv",
        "--hparams",
        json.dumps(hparams),
        "--output_dir",
        scratch / "run",
    ]
    command = [sys.executable, "-m", "asgdro_plugin", "train", *flags, "--cache_dir", scratch / "cache"]
    started = time.perf_counter()
    _, status, usage = os.wait4(
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
    )
    assert not status
    cached = sum(file.stat().st_size for file in scratch.rglob("*.shard"))
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    seconds = time.perf_counter() - started
    print(f"{size:,} images: {seconds:.1f} s, cache {cached / 1e6:.0f} MB, peak {peak:.0f} MB")


if __name__ == "__main__":
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            growth(size, Path(folder))
