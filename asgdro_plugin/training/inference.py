"""Finding a run's groups before it trains, and keeping them with it."""

import csv
import io
import json
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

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
LEAST_SIDE_TO_SHRINK = 128
_KEPT_FOR_TWINS = {
    "precision",
    "micro_batch",
    "defaults_version",
    "infer_groups",
    *Network.names(),
}
_KEPT_FOR_TWINS = _KEPT_FOR_TWINS.union(*(kind.names() for kind in KINDS)) - {"resnet_dropout"}


def inferred(run: Plan, data: GroupedData, device: torch.device) -> dict[str, Tensor]:
    """Which examples are hard, in training and in each split that has no true groups.

    Only the choice of model reaches the twins, so a trial's draws are judged on the same groups.
    """
    if data.task.is_regression:
        raise UserError("infer_groups splits each class, and this data set has none. Remove it.")
    settings, side = (
        Inferring.of(run.hparams),
        data.task.input_shape[-1] if len(data.task.input_shape) == 3 else 0,
    )
    if settings.xrm_image_size and not side:
        raise UserError("xrm_image_size is for images. Remove it.")
    findings = [_by_twins(run, data, device, settings.xrm_image_size)]
    # A strong encoder sees past a shortcut. In a thumbnail the shortcut is often all that is left.
    if side >= LEAST_SIDE_TO_SHRINK and not settings.xrm_image_size:
        try:
            findings.append(_by_twins(run, data, device, side // 4))
        except UserError as error:
            log.warning("The twins cannot try smaller images. %s", error)
    return max(findings, key=lambda finding: finding.flipped_share).is_hard


class _Finding(NamedTuple):
    is_hard: dict[str, Tensor]
    flipped_share: float
    """XRM chooses among its settings by this, which takes no group label."""


def _by_twins(run: Plan, data: GroupedData, device: torch.device, image_size: int | None) -> _Finding:
    settings, usual = Inferring.of(run.hparams), _plan_of_twins(run, image_size)
    # What trains on validation rows must not find true groups there either.
    is_blind = settings.infer_validation_groups or run.algorithm.trains_on_validation
    names = [name for name in data.evaluation if lacks_groups(data, name) or (name == "val" and is_blind)]
    if image_size or getattr(data.train.source, "is_random", False):
        data = usual.dataset.load(usual.request)
    erm = ERM.of(usual.hparams | ({"lr": settings.xrm_lr} if settings.xrm_lr else {}))
    seed = seed_hash("twins", 0 if has_sweep_seed(run.job.args) else run.job.seed, run.job.trial_seed)
    seed_torch(seed)
    pair: list[Any] = [run.build(erm, data).to(device) for _ in range(2)]
    data = pair[0].prepare(replace(data, evaluation={name: data.evaluation[name] for name in names}))
    twins, steps = Twins(pair, data.train.targets), settings.xrm_steps or usual.schedule(data).steps
    # Positions stand in for the groups, which are not to be read.
    train = replace(data.train, groups=torch.arange(len(data.train)))
    sampler = Uniform(len(train), erm.batch_size, seed)
    batches = load_batches(train, sampler, range(steps), seed=seed, workers=erm.num_workers, device=device)
    with closing(batches), progress.task("Inferring groups", steps) as advance:
        for batch in batches:
            twins.learn(batch.inputs, batch.groups)
            advance(1)
    is_hard = {name: twins.mistakes(split) for name, split in {"train": train, **data.evaluation}.items()}
    log.info(
        "Twins%s flipped %.1f%% of the labels, and find %.1f%% of training hard.",
        f" at {image_size} px" if image_size else "",
        100 * twins.flipped_share,
        100 * is_hard["train"].float().mean(),
    )
    return _Finding(is_hard, twins.flipped_share)


def _plan_of_twins(run: Plan, image_size: int | None) -> Plan:
    """ERM on the run's model, with the data set's own settings and no augmentation."""
    given = json.loads(run.job.hparams or "{}")
    given = {n: v for n, v in given.items() if n in _KEPT_FOR_TWINS or not traits_of(n).affects_results}
    given |= {name: run.hparams[name] for name in run.dataset.settings.names() & run.hparams.keys()}
    given |= {"data_augmentation": False} | ({"image_size": image_size} if image_size else {})
    return plan(replace(run.job, algorithm="ERM", hparams_seed=0, hparams=json.dumps(given)), run.dataset)


def warn_of_whole_classes(data: GroupedData) -> None:
    sizes = torch.tensor(data.task.group_sizes).view(-1, 2)
    whole = [name for name, own in zip(data.task.class_names, sizes, strict=True) if own.any() != own.all()]
    if whole:
        log.warning("The twins split nothing off in: %s. Try other xrm_ settings.", some_of(whole))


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
