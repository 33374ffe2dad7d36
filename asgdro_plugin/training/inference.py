"""Finding a run's groups before it trains, and keeping them with it."""

import csv
import io
import json
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import torch
from torch import Tensor

from asgdro_plugin import progress
from asgdro_plugin.data.census import some_of
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.inferred import lacks_groups
from asgdro_plugin.data.inputs.registry import KINDS
from asgdro_plugin.data.loading import load_batches
from asgdro_plugin.data.samplers import Uniform
from asgdro_plugin.errors import UserError
from asgdro_plugin.methods.algorithms.supervised import ERM
from asgdro_plugin.methods.flat_names import traits_of
from asgdro_plugin.methods.inferring import Inferring
from asgdro_plugin.methods.xrm import Twins
from asgdro_plugin.models.settings import Network
from asgdro_plugin.records.files import csv_safe
from asgdro_plugin.seeding import has_sweep_seed, seed_hash
from asgdro_plugin.training.devices import seed_torch
from asgdro_plugin.training.plan import Plan, plan

log = logging.getLogger(__name__)
_KEPT_FOR_TWINS = {
    "optimizer",
    "precision",
    "micro_batch",
    "defaults_version",
    "infer_groups",
    *Network.names(),
}
_KEPT_FOR_TWINS = _KEPT_FOR_TWINS.union(*(kind.names() for kind in KINDS)) - {"resnet_dropout"}


def inferred(run: Plan, data: GroupedData, device: torch.device) -> dict[str, Tensor]:
    """Which examples are hard, in training and in each split that has no true groups.

    Nothing that a search varies reaches the twins, so all runs of a trial are judged on the same groups.
    """
    if data.task.is_regression:
        raise UserError("infer_groups splits each class, and this data set has none. Remove it.")
    settings, job = Inferring.of(run.hparams), run.job
    given = json.loads(job.hparams or "{}")
    given = {n: v for n, v in given.items() if n in _KEPT_FOR_TWINS or not traits_of(n).affects_results}
    given |= {name: run.hparams[name] for name in run.dataset.settings.names() & run.hparams.keys()}
    usual = plan(replace(job, algorithm="ERM", hparams_seed=0, hparams=json.dumps(given)), run.dataset)
    erm = ERM.of(usual.hparams | ({"lr": settings.xrm_lr} if settings.xrm_lr else {}))
    seed = seed_hash("twins", 0 if has_sweep_seed(job.args) else job.seed, job.trial_seed)
    seed_torch(seed)
    pair = [erm.build(data.task).to(device) for _ in range(2)]
    prepared, steps = pair[0].prepare(data), settings.xrm_steps or usual.schedule(data).steps
    twins = Twins(pair, data.train.targets)
    # Positions stand in for the groups, which are not to be read.
    train = replace(prepared.train, groups=torch.arange(len(data.train)))
    sampler = Uniform(len(train), erm.batch_size, seed)
    batches = load_batches(train, sampler, range(steps), seed=seed, workers=erm.num_workers, device=device)
    with closing(batches), progress.task("Inferring groups", steps) as advance:
        for batch in batches:
            twins.learn(batch.inputs, batch.groups)
            advance(1)
    names = [
        n
        for n in data.evaluation
        if lacks_groups(data, n) or (n == "val" and settings.infer_validation_groups)
    ]
    plain = replace(train, source=prepared.evaluation["val"].source)
    if getattr(data.train.source, "is_random", False):  # The cache has only the scored examples.
        plain = replace(train, source=data.evaluation["val"].source)
    is_hard = {"train": twins.mistakes(plain)} | {n: twins.mistakes(prepared.evaluation[n]) for n in names}
    log.info(
        "Inferred groups: %.1f%% of training is hard, and the twins flipped %.1f%% of the labels.",
        100 * is_hard["train"].float().mean(),
        100 * twins.flipped_share,
    )
    return is_hard


def warn_of_whole_classes(data: GroupedData) -> None:
    sizes = torch.tensor(data.task.group_sizes).view(-1, 2)
    whole = [name for name, own in zip(data.task.class_names, sizes, strict=True) if own.any() != own.all()]
    if whole:
        log.warning("The twins split nothing off in: %s. Try another xrm_lr or xrm_steps.", some_of(whole))


def as_csv(data: GroupedData, is_hard: Mapping[str, Tensor]) -> str:
    """For data that has its inferred groups already."""
    text, splits = io.StringIO(), {"train": data.train, **data.evaluation}
    writer, source = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC), data.listing.source
    inputs = getattr(source, "paths", None) or getattr(source, "texts", None)
    writer.writerow(["example", "split", "label", "group", "input"])
    for name in is_hard:
        split = splits[name].labelled()[0]
        for row, label, group in zip(
            split.rows.tolist(), split.targets.tolist(), split.groups.tolist(), strict=True
        ):
            names = data.task.class_names[label], data.task.group_names[group], inputs[row] if inputs else ""
            writer.writerow([row + 1, name, *map(csv_safe, names)])
    return text.getvalue()
