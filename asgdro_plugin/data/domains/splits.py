"""DomainBed's protocol: each environment is split into ``in`` and ``out``, and some are held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.data.grouped import GroupedData, Rows, Source, Sources, Split, Task
from asgdro_plugin.data.spec import DataRequest, DomainScoring
from asgdro_plugin.errors import UserError
from asgdro_plugin.seeding import seed_hash


@dataclass(frozen=True)
class Domains:
    """All examples of all environments, in the order that the host would list them."""

    names: Sequence[str]
    class_names: Sequence[str]
    sources: Sources
    targets: Tensor
    environment_of: Tensor


def shuffled_split(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """The first ``fraction`` of a seeded shuffle, and the rest."""
    shuffled = np.random.RandomState(seed).permutation(rows)
    cut = int(len(rows) * fraction)
    return shuffled[:cut], shuffled[cut:]


def split_domains(domains: Domains, request: DataRequest) -> GroupedData:
    sources = domains.sources
    trained = [i for i in range(len(domains.names)) if i not in request.test_envs]
    # Groups are the training domains, numbered from 0. Held-out ones never reach the step.
    group_of = torch.full((len(domains.names),), -1)
    group_of[trained] = torch.arange(len(trained))

    def split_of(rows: Rows, source: Source) -> Split:
        return Split(source, rows, domains.targets[rows], group_of[domains.environment_of[rows]])

    evaluation: dict[str, Split] = {}
    for i, name in enumerate(domains.names):
        seed = seed_hash(request.trial_seed, i)
        rows = np.flatnonzero(domains.environment_of.numpy() == i)
        parts = dict(zip(("out", "in"), shuffled_split(rows, request.holdout_fraction, seed), strict=True))
        if i not in trained and int(len(parts["in"]) * request.uda_holdout_fraction):
            parts["uda"], parts["in"] = shuffled_split(parts["in"], request.uda_holdout_fraction, seed)
        if not len(parts["out"]):
            raise UserError(
                f"Environment {name} has {len(rows)} examples, so --holdout_fraction "
                f"{request.holdout_fraction} leaves none for validation. Add examples, or raise it."
            )
        # As in the host, the `out` split of a training domain is augmented too.
        source = sources.augmented if i in trained else sources.plain
        evaluation |= {f"env{i}_{part}": split_of(part_rows, source) for part, part_rows in parts.items()}

    in_splits = [evaluation[f"env{i}_in"] for i in range(len(domains.names))]
    names, sizes = tuple(domains.names[i] for i in trained), tuple(len(in_splits[i]) for i in trained)
    task = Task(sources.shape, tuple(domains.class_names), names, sizes, True, sources.preprocessing)
    if not DomainScoring.of(request.hparams).score_training_data:
        for i in trained:
            del evaluation[f"env{i}_in"]
    train = split_of(np.concatenate([in_splits[i].rows for i in trained]), sources.augmented)
    selection, epoch_size = tuple(f"env{i}_out_acc" for i in trained), min(map(len, in_splits))
    return GroupedData(task, train, evaluation, Split.accuracy, selection, epoch_size, tuple(domains.names))
