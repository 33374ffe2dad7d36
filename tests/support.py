"""Places and helpers that many tests share."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from asgdro_plugin.config.flags import Job
from asgdro_plugin.runs.plan import plan
from tests.forking import Fork

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
OWN_METHOD = ROOT / "examples" / "own_method.py"
DOMAINBED_DIR = Path(os.environ.get("DOMAINBED_DIR", "~/DomainBed")).expanduser().resolve()
WILDS_DIR = Path(os.environ.get("WILDS_DIR", "~/wilds")).expanduser().resolve()
PACS_DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
LISTING = "--command_launcher=dummy"  # A dry run without its estimate, which trains a little.


def _activated(variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**os.environ, "PATH": path, **{name: str(value) for name, value in variables.items()}}


def _checked(finished, check):
    assert not (check and finished.returncode), finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished


def run(command, *, cwd=None, check=True, **variables):
    """Run a command as a user with this environment activated would."""
    options = {"cwd": cwd, "env": _activated(variables), "capture_output": True, "text": True, "timeout": 900}
    return _checked(subprocess.run(list(map(str, command)), **options), check)


def python(*arguments, **options):
    return run([sys.executable, *arguments], **options)


def forked(*arguments, cwd=None, check=True, **variables):
    """As ``python``, less the seconds that importing torch takes."""
    fork = Fork(arguments, cwd, _activated(variables))
    fork.communicate()
    return _checked(fork, check)


def read_records(folder, without=("step_time", "mem_gb")):
    records = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    for record in records:
        del record["args"]["output_dir"]
    return [{key: value for key, value in record.items() if key not in without} for record in records]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def read_only_copy(source, folder):
    """Permissions do not bind root, so it also checks that nothing was written."""
    shutil.copytree(source, folder)
    paths, before = [folder, *folder.rglob("*")], contents(folder)
    for path in paths:
        path.chmod(0o555 if path.is_dir() else 0o444)
    try:
        yield folder
        assert ({folder, *folder.rglob("*")}, contents(folder)) == (set(paths), before)
    finally:
        for path in paths:
            path.chmod(0o755)


def write_image(path, level, size=24):
    """A noisy picture whose brightness is ``level``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(path.name.encode())).integers(-30, 30, (size, size, 3))
    Image.fromarray((level + noise).clip(0, 255).astype("uint8")).save(path)


def write_domains(root, domains=PACS_DOMAINS, per_class=5):
    for domain in domains:
        for name, level in [("dog", 50), ("house", 200)]:
            for i in range(per_class):
                write_image(root / domain / name / f"{domain}_{i}.png", level)


def load_data(dataset, hparams=None, **flags):
    checked = plan(Job(dataset=dataset, output_dir="", hparams=json.dumps(hparams or {}), **flags))
    return checked.dataset.load(checked.request)


def start(*arguments):
    """The ``asgdro`` command in the background, in a process group of its own as under a shell."""
    return Fork(["-m", "asgdro_plugin", *arguments], None, _activated({}))


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def group_is_gone(process):
    """Whether every process that it started has ended. One that only waits to be reaped has."""
    listing = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True).stdout
    return not any(line.split()[0] == str(process.pid) and "Z" not in line for line in listing.splitlines())


def assert_same_run(first, second):
    assert read_records(first) == read_records(second)
    for name in ("last.pt", "selected.pt"):
        models = (torch.load(folder / name, weights_only=True)["model"] for folder in (first, second))
        torch.testing.assert_close(*models, atol=0, rtol=0)


def inspect(asgdro, dataset, *flags):
    return json.loads(asgdro("inspect", "--dataset", dataset, "--format", "json", *flags).out)


def write_pictures(folder, edit=lambda i, row: row):
    """A table of 32 images in two classes and two groups: 16 to train, then 8 to validate and 8 to test."""
    lines = ["path,label,group,split"]
    for i in range(32):
        write_image(folder / "img" / f"{i}.png", [50, 200][i % 2], size=4)
        row = {"path": f"img/{i}.png", "label": str(i % 2), "group": "ab"[i // 2 % 2]}
        lines.append(",".join(edit(i, row | {"split": ["train", "train", "val", "test"][i // 8]}).values()))
    (folder / "t.csv").write_text("\n".join(lines) + "\n")
    return folder / "t.csv"
