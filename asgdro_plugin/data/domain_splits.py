"""DomainBed's protocol: each environment is split into ``in`` and ``out``, and some are held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.data.fixed_splits import SPLITS
from asgdro_plugin.data.grouped import (
    Coded,
    GroupedData,
    Listing,
    Role,
    Rows,
    Source,
    Sources,
    Split,
    Task,
    split_name,
)
from asgdro_plugin.data.names import TEST, TRAIN, VAL
from asgdro_plugin.data.spec import DataRequest, DomainScoring
from asgdro_plugin.errors import UserError
from asgdro_plugin.seeding import seed_hash

# The role of each part of a domain, by whether the domain is trained on.
_ROLES = {True: {"in": Role.TRAIN, "out": Role.VALIDATION}, False: {"in": Role.TEST, "out": Role.ORACLE}}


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
    first_copies: Rows | None = None
    """For each example, the first with the same input, where copies are to stay together."""


def shuffled_split(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows]:
    """The first ``fraction`` of a seeded shuffle, and the rest."""
    shuffled = np.random.RandomState(seed).permutation(rows)
    cut = int(len(rows) * fraction)
    return shuffled[:cut], shuffled[cut:]


def _split_with_copies(
    rows: Rows, fraction: float, seed: int, first_copies: Rows | None
) -> tuple[Rows, Rows]:
    """As ``shuffled_split``, where the copies of an example count as one."""
    if first_copies is None or len(np.unique(first_copies[rows])) == len(rows):
        return shuffled_split(rows, fraction, seed)
    units = first_copies[rows]
    is_taken = np.isin(units, shuffled_split(np.unique(units), fraction, seed)[0])
    return rows[is_taken], rows[~is_taken]


def _parts(
    rows: Rows, given: Rows, draw: Callable[[Rows], tuple[Rows, Rows]], *, is_held_out: bool
) -> dict[str, Rows]:
    """A held-out domain is scored on its test split if it has one. `out` is drawn where val is lacking."""
    train, val, test = (rows[given == split] for split in (TRAIN, VAL, TEST))
    if not len(val):
        val, train = draw(train)
    if is_held_out and len(test):
        val, test = (val, test) if len(val) else draw(test)
        return {"out": val, "in": test}
    return {"out": val, "in": train} | ({"test": test} if len(test) else {})


def split_domains(domains: Domains, request: DataRequest) -> GroupedData:
    sources = domains.sources
    trained = [i for i in range(len(domains.names)) if i not in request.test_envs]
    # Groups are the training domains, numbered from 0. Held-out ones never reach the step.
    group_of = torch.full((len(domains.names),), -1)
    group_of[trained] = torch.arange(len(trained))

    def split_of(rows: Rows, source: Source, role: Role, environment: int | None = None) -> Split:
        groups = group_of[domains.environment_of[rows]]
        return Split(source, rows, domains.targets[rows], groups, role, environment)

    evaluation: dict[str, Split] = {}
    for i, name in enumerate(domains.names):
        seed = seed_hash(request.trial_seed, i)
        rows = np.flatnonzero(domains.environment_of.numpy() == i)
        given = np.zeros_like(rows) if domains.given is None else domains.given[rows]
        draw = partial(
            _split_with_copies,
            fraction=request.holdout_fraction,
            seed=seed,
            first_copies=domains.first_copies,
        )
        parts = _parts(rows, given, draw, is_held_out=i not in trained)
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
        for part, members in parts.items():
            source = sources.augmented if i in trained and part != "test" else sources.plain
            role = _ROLES[i in trained].get(part, Role.OTHER)
            evaluation[split_name(i, part)] = split_of(members, source, role, i)

    in_splits = [evaluation[split_name(i, "in")] for i in range(len(domains.names))]
    names, sizes = tuple(domains.names[i] for i in trained), tuple(len(in_splits[i]) for i in trained)
    task = Task(sources.shape, tuple(domains.class_names), names, sizes, True, sources.preprocessing)
    if not DomainScoring.of(request.hparams).score_training_data:
        for i in trained:
            del evaluation[split_name(i, "in")]
    train = split_of(np.concatenate([in_splits[i].rows for i in trained]), sources.augmented, Role.TRAIN)
    environments = Coded(domains.environment_of.numpy(), domains.names)
    facts = [Coded(domains.targets.numpy(), domains.class_names), environments]
    facts += [] if domains.given is None else [Coded(domains.given, SPLITS)]
    listing = Listing(sources.plain, np.arange(len(domains.targets)), facts, environments)
    return GroupedData(
        listing,
        task,
        train,
        evaluation,
        score=Split.accuracy,
        selection_metric="acc",
        epoch_size=min(map(len, in_splits)),
        environments=tuple(domains.names),
    )
