"""A plugin that times the parts of a run, ours or DomainBed's, in whichever process loads it."""

import json
import os
import sys
import time
from collections import Counter
from functools import wraps
from pathlib import Path

import torch

seconds, running = Counter(), []


def timed(part, function):
    """Time spent in an inner part, such as loading during an evaluation, counts for that part alone."""

    @wraps(function)
    def call(*arguments, **named):
        running.append(0.0)
        started = time.perf_counter()
        try:
            return function(*arguments, **named)
        finally:
            whole = time.perf_counter() - started
            seconds[part] += whole - running.pop()
            if running:
                running[-1] += whole
            elif part in ("evaluation", "saving"):  # A sweep's job ends without running exit handlers.
                Path(os.environ["TIMES"], str(os.getpid())).write_text(json.dumps(seconds))

    return call


def watch(owner, name, part):
    setattr(owner, name, timed(part, getattr(owner, name)))


if "asgdro_plugin.runs.runner" in sys.modules:
    from asgdro_plugin.algorithms.methods.classifier import Classifier
    from asgdro_plugin.data.batches import _Batches
    from asgdro_plugin.runs.folder_store import FolderStore
    from asgdro_plugin.training.evaluation import Evaluator

    watch(_Batches, "__getitem__", "loading")
    watch(Classifier, "update", "steps")
    watch(Evaluator, "__call__", "evaluation")
    watch(FolderStore, "save", "saving")
elif host := sys.modules.get("domainbed.algorithms"):
    from domainbed.lib import misc

    from asgdro_plugin.algorithms.methods.classifier import Classifier

    watch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", "loading")
    watch(host.ERM, "update", "steps")
    watch(Classifier, "update", "steps")
    watch(misc, "accuracy", "evaluation")
    watch(torch, "save", "saving")
