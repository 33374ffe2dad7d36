"""DPLCLIP's two savings on ViT-B-16, against the tests' plain implementation.

Run from the project's root: python -m benchmarks.dplclip. The weights are random, which leaves the work
the same. Each comparison alternates its sides within one run.
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.config.distributions import draw
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.training.devices import pick_device
from tests.algorithms.clip.reference import plain_logits, plain_text
from tests.support import write_image

PACS = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
PER_DOMAIN, ROUNDS = 32, 3
DEVICE = pick_device()


def build(names, domains, **hparams):
    algorithm = ALGORITHMS.find("DPLCLIP_ASGDRO")
    task = Task((3, 224, 224), names, tuple(map(str, range(domains))), None, groups_are_domains=True)
    method = (
        algorithm.of({**draw(algorithm.space(), 0, 0), "pretrained": False, **hparams}).build(task).to(DEVICE)
    )
    groups = torch.arange(domains).repeat_interleave(PER_DOMAIN)
    return method, torch.randint(len(names), groups.shape, device=DEVICE), groups


def seconds(work):
    started = time.perf_counter()
    work()
    torch.zeros(1, device=DEVICE).item()
    return time.perf_counter() - started


def compare(title, plain, ours, rounds):
    ours()
    pairs = [(seconds(plain), statistics.median(seconds(ours) for _ in range(3))) for _ in range(rounds)]
    slow, fast = map(statistics.median, zip(*pairs, strict=True))
    ratios = [a / b for a, b in pairs]
    print(
        f"{title}: plain {slow:.2f} s, ours {fast:.3f} s, "
        f"{slow / fast:.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"
    )


def domainnet_size():
    # ImageNet's names stand in for DomainNet's.
    names = tuple(dict.fromkeys(name.lower() for name in IMAGENET_CLASSNAMES))[:345]
    method, labels, groups = build(names, 5)
    embeddings = torch.randn(len(groups), 512, device=DEVICE)
    step = seconds(lambda: method.update(embeddings, labels, groups))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else peak
    print(f"345 classes × 5 domains: a step takes {step:.1f} s, at a peak of {peak / 1e9:.1f} GB")
    tokens = torch.randn(5, 16, 512, device=DEVICE, requires_grad=True)

    def plain():  # In pieces, since the whole would need far more memory.
        for domain in range(5):
            for start in range(0, len(names), 23):
                texts = [f"{name}." for name in names[start : start + 23]]
                plain_text(method.clip.model, method.clip.tokenizer, texts, tokens[domain]).sum().backward()

    def ours():
        method.prompts(method.clip.text_tower, tokens).sum().backward()

    compare("Its text pass, forward and backward", plain, ours, rounds=1)


def pacs_size(scratch):
    method, labels, groups = build(PACS, 3, cache_dir=str(scratch / "cache"))
    paths = [str(scratch / f"{i}.jpg") for i in range(len(groups))]
    for path in paths:
        write_image(Path(path), 128, size=227)
    source, rows = method.reading(Images().sources(paths, "domainbed").plain), np.arange(len(paths))
    cold, warm = (seconds(lambda: method.cache.of(source, rows).load(rows)) for _ in range(2))
    print(f"Embedding {len(paths)} files: {cold:.1f} s cold, {1000 * warm:.0f} ms warm")
    embeddings, images = (
        method.cache.of(source, rows).load(rows),
        torch.randn(len(groups), 3, 224, 224, device=DEVICE),
    )

    def plain():
        method.optimizer.zero_grad()
        logits = plain_logits(method, [f"{name}." for name in PACS], images.split(PER_DOMAIN))
        F.cross_entropy(logits, labels).backward()
        method.optimizer.step()

    compare(
        "7 classes, 3 × 32 images: a step", plain, lambda: method.update(embeddings, labels, groups), ROUNDS
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    domainnet_size()  # First, so that the process's peak memory is this step's.
    with tempfile.TemporaryDirectory() as folder:
        pacs_size(Path(folder))
