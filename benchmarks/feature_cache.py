"""Filling the feature cache beside a bare loop, and how a frozen run grows with its data.

python -m benchmarks.feature_cache IMAGES, where IMAGES is a folder of some hundreds of photos.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.images import ENCODER, Images
from asgdro_plugin.data.readers.image_files import images_under
from asgdro_plugin.features.cache import BATCH_SIZE, FeatureCache
from asgdro_plugin.plugins import ERM
from asgdro_plugin.training.devices import pick_device

IMAGES, ROUNDS, SIZES = 192, 3, (1_000, 10_000)


def filling(paths, scratch):
    device, source = pick_device(), Images().sources(paths).plain
    algorithm = ERM(backbone=ENCODER, trainable_blocks=0, backbone_preprocessing=True)
    frozen = (
        algorithm.build(Task((3, 224, 224), ("a", "b"), ("g",), None, preprocessing="own"))
        .to(device)
        .network[0]
        .network
    )

    @torch.inference_mode()
    def bare(_):
        for start in range(0, len(paths), BATCH_SIZE):
            pictures = (Image.open(path).convert("RGB") for path in paths[start : start + BATCH_SIZE])
            frozen.model.model(torch.stack([*map(source.transform, pictures)]).to(device)).pooler_output.cpu()

    def cached(number):
        FeatureCache(frozen, frozen.encode, scratch / str(number)).of(source, np.arange(len(paths)))

    times = {bare: [], cached: []}
    for number in range(ROUNDS):
        for contender in (bare, cached)[:: (-1) ** number]:
            started = time.perf_counter()
            contender(number)
            times[contender].append(time.perf_counter() - started)
    ratios = sorted(ours / theirs for ours, theirs in zip(times[cached], times[bare], strict=True))
    each = statistics.median(times[cached]) / len(paths)
    print(
        f"Filling / bare loop: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})", end=""
    )
    print(f", at {each:.3f} s an image")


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
    for size in SIZES:  # First, since a child starts with its parent's peak memory.
        with tempfile.TemporaryDirectory() as folder:
            growth(size, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        filling(list(islice(images_under(Path(sys.argv[1])), IMAGES)), Path(folder))
