"""A step on a linear head over cached features, beside two bare passes and an AdamW step.

python -m benchmarks.head [TABLE.csv]. With a table whose features are cached, it times a whole sweep too.
"""

import subprocess
import sys
import tempfile
import time
from statistics import median

import torch
import torch.nn.functional as F

from asgdro_plugin.algorithms.asgdro import ASGDRO
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.models.frozen import FEATURES, Identity, WhollyFrozen
from asgdro_plugin.models.networks import Featurizer, with_head

WIDTH, BATCH, CLASSES, GROUPS, STEPS, ROUNDS = 384, 64, 2, 4, 300, 15
DRAWS, SWEEP_STEPS = 20, 750
features, labels, groups = (
    torch.randn(BATCH, WIDTH),
    torch.arange(BATCH) % CLASSES,
    torch.arange(BATCH) % GROUPS,
)


class OnFeatures(Host):
    """The network of a frozen run. Its encoder is never called, since the features are cached."""

    def network(self, task, settings):
        frozen = WhollyFrozen(torch.nn.Identity(), Identity.of(bytes(32), ""), "none", "float32")
        return with_head(Featurizer(frozen, WIDTH, settings), CLASSES, settings)


def ours():
    task = Task((WIDTH,), tuple("ab"), tuple("abcd"), (1,) * GROUPS)
    method = ASGDRO(optimizer="adamw", trainable_blocks=0).build(task, OnFeatures())
    return lambda: method.update({FEATURES: features}, labels, groups).loss.item()


def bare():
    head = torch.nn.Linear(WIDTH, CLASSES)
    optimizer = torch.optim.AdamW(head.parameters())

    def step():
        for _ in range(2):
            optimizer.zero_grad()
            loss = F.cross_entropy(head(features), labels)
            loss.backward()
        optimizer.step()
        return loss.item()

    return step


def microseconds(step):
    started = time.perf_counter()
    for _ in range(STEPS):
        step()
    return (time.perf_counter() - started) / STEPS * 1e6


def sweep_over_bare_loop(table):
    flags = f"--algorithms ASGDRO --n_hparams {DRAWS} --n_trials 1 --steps {SWEEP_STEPS} --workers 1".split()
    step = bare()
    before = median(microseconds(step) for _ in range(5))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "asgdro_plugin", "sweep", "launch", "--datasets", table, *flags]
        started = time.perf_counter()
        subprocess.run([*command, "--output_dir", folder], check=True, capture_output=True)
        seconds = time.perf_counter() - started
    plain = DRAWS * SWEEP_STEPS * (before + median(microseconds(step) for _ in range(5))) / 2e6
    print(f"A sweep of {DRAWS} draws takes {seconds:.1f} s, and bare {plain:.1f} s: {seconds / plain:.1f}×")


if __name__ == "__main__":
    steps = ours(), bare()
    rounds = [list(map(microseconds, steps)) for _ in range(ROUNDS + 1)][1:]
    ratios = [own / plain for own, plain in rounds]
    print("Ours {:.0f} µs, bare {:.0f} µs".format(*map(median, zip(*rounds, strict=True))), end=": ")
    print(f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})")
    for table in sys.argv[1:]:
        sweep_over_bare_loop(table)
