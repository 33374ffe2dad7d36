"""What the data's fingerprint adds to a run on 100,000 images: the first time, and at a resume."""

import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.plan import plan

IMAGES, ROUNDS = 100_000, 3


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch:
    picture = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype="u1")).save(
        picture, "JPEG"
    )
    files = [Path(scratch, "data", f"domain{i % 4}", f"class{i % 25}", f"{i}.jpg") for i in range(IMAGES)]
    for i, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture.getvalue() + str(i).encode())

    hparams = json.dumps({"cache_dir": f"{scratch}/cache"})
    checked = plan(Job(dataset=f"{scratch}/data", output_dir=Path(scratch, "run"), hparams=hparams))
    data = checked.dataset.load(checked.request)
    print(
        f"First, {len(picture.getvalue()):,} bytes each: {seconds(lambda: checked.fingerprint(data)):.1f} s"
    )
    for _ in range(ROUNDS):
        bare, again = (
            seconds(lambda: [file.stat() for file in files]),
            seconds(lambda: checked.fingerprint(data)),
        )
        print(f"Unchanged: {again:.1f} s, {again / bare:.1f}× a bare look at each file's status")
