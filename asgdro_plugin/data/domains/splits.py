"""DomainBed's protocol: each environment is split into ``in`` and ``out``, and some are held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import Coded, GroupedData, Listing, Rows, Source, Sources, Split, Task
from asgdro_plugin.data.names import TEST, TRAIN, VAL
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
    given: Rows | None = None
    """Each example's split, where the data comes with them."""


def shuffled_split(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """The first ``fraction`` of a seeded shuffle, and the rest."""
    shuffled = np.random.RandomState(seed).permutation(rows)
    cut = int(len(rows) * fraction)
    return shuffled[:cut], shuffled[cut:]


def _parts(rows: Rows, given: Rows, fraction: float, seed: int, *, is_held_out: bool) -> dict[str, Rows]:
    """A held-out domain is scored on its test split if it has one. `out` is drawn where val is lacking."""
    train, val, test = (rows[given == split] for split in (TRAIN, VAL, TEST))
    if not len(val):
        val, train = shuffled_split(train, fraction, seed)
    if is_held_out and len(test):
        val, test = (val, test) if len(val) else shuffled_split(test, fraction, seed)
        return {"out": val, "in": test}
    return {"out": val, "in": train} | ({"test": test} if len(test) else {})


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
        given = np.zeros_like(rows) if domains.given is None else domains.given[rows]
        parts = _parts(rows, given, request.holdout_fraction, seed, is_held_out=i not in trained)
        if not len(parts["in"]):
            raise UserError(f"Environment {name} has no images in train. Add some, or hold it out.")
        if i not in trained and int(len(parts["in"]) * request.uda_holdout_fraction):
            parts["uda"], parts["in"] = shuffled_split(parts["in"], request.uda_holdout_fraction, seed)
        if not len(parts["out"]):
            raise UserError(
                f"Environment {name} has {len(rows)} examples, so --holdout_fraction "
                f"{request.holdout_fraction} leaves none for validation. Add examples, or raise it."
            )
        # As in the host, the `out` split of a training domain is augmented too.
        for part, own in parts.items():
            source = sources.augmented if i in trained and part != "test" else sources.plain
            evaluation[f"env{i}_{part}"] = split_of(own, source)

    in_splits = [evaluation[f"env{i}_in"] for i in range(len(domains.names))]
    names, sizes = tuple(domains.names[i] for i in trained), tuple(len(in_splits[i]) for i in trained)
    task = Task(sources.shape, tuple(domains.class_names), names, sizes, True, sources.preprocessing)
    if not DomainScoring.of(request.hparams).score_training_data:
        for i in trained:
            del evaluation[f"env{i}_in"]
    train = split_of(np.concatenate([in_splits[i].rows for i in trained]), sources.augmented)
    selection, epoch_size = tuple(f"env{i}_out_acc" for i in trained), min(map(len, in_splits))
    environments = Coded(domains.environment_of.numpy(), domains.names)
    facts = [Coded(domains.targets.numpy(), domains.class_names), environments]
    facts += [] if domains.given is None else [Coded(domains.given, SPLITS)]
    listing = Listing(sources.plain, np.arange(len(domains.targets)), facts, environments)
    scoring = (Split.accuracy, selection, epoch_size, tuple(domains.names))
    return GroupedData(listing, task, train, evaluation, *scoring)
