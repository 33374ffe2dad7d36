"""Finding a run's groups before it trains, and writing them down."""

import csv
import io
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asgdro_plugin.algorithms.base.group_inference import Inferring
from asgdro_plugin.algorithms.methods.xrm import Twins
from asgdro_plugin.data.grouped import GroupedData, Role
from asgdro_plugin.data.inferred import lacks_groups, with_inferred_groups
from asgdro_plugin.errors import UserError, some_of
from asgdro_plugin.files import csv_safe
from asgdro_plugin.runs.plan import Plan
from asgdro_plugin.seeding import seed_hash
from asgdro_plugin.training.devices import seed_torch
from asgdro_plugin.training.fit import fit
from asgdro_plugin.training.processes import Processes
from asgdro_plugin.training.selection import selected_record, validation_score
from asgdro_plugin.training.state import FitState

log = logging.getLogger(__name__)
LEAST_SIDE_TO_SHRINK = 128
LEAST_GAIN_OVER_CHANCE, LINEAR_RATE_FACTOR = 0.4, 30


class _Finding(NamedTuple):
    is_hard: dict[str, Tensor]
    flipped_share: float
    """XRM chooses among its settings by this, which takes no group label."""
    hard_in_validation: dict[str, Tensor]


def inferred(plan: Plan, data: GroupedData, device: torch.device) -> dict[str, Tensor]:
    """Which examples are hard, in training and in each split that has no true groups."""
    if data.task.is_regression:
        raise UserError("infer_groups splits each class, and this data set has none. Remove it.")
    image_size = Inferring.of(plan.config.hparams).xrm_image_size
    side = data.task.input_shape[-1] if len(data.task.input_shape) == 3 else 0
    if image_size and not side:
        raise UserError("xrm_image_size is for images. Remove it.")
    findings = [_by_twins(plan, data, device, image_size)]
    # A strong encoder sees past a shortcut. In a thumbnail the shortcut is often all that is left.
    if side >= LEAST_SIDE_TO_SHRINK and not image_size:
        try:
            findings.append(_by_twins(plan, data, device, side // 4))
        except UserError as error:
            log.warning("The twins cannot try smaller images. %s", error)
    found = max(findings, key=lambda finding: finding.flipped_share)
    if not Inferring.of(plan.config.hparams).xrm_check or _shows_a_shortcut(plan, data, device, found):
        return found.is_hard
    return {name: torch.zeros_like(hard) for name, hard in found.is_hard.items()}


def _shows_a_shortcut(run: Plan, data: GroupedData, device: torch.device, found: _Finding) -> bool:
    """Whether one model can get both the easy and the hard examples right, on validation data.

    Examples that only lack a shortcut can be learnt with the rest. Those that are merely hard look like the
    other classes' easy ones, so what a model gains on them it loses there.
    """
    plan = _plan_of_twins(run, Inferring.of(run.config.hparams), image_size=None)
    hparams = {
        **plan.config.hparams,
        "sampler": "balanced",
        "smoothed_selection": True,
        "class_offsets": True,
    }
    if hparams["backbone"] == "linear":  # The default rate suits an MLP, and leaves a linear model unfitted.
        hparams["lr"] *= LINEAR_RATE_FACTOR
    plan = replace(plan, config=replace(plan.config, hparams=hparams))
    data = plan.load() if getattr(data.train.source, "is_random", False) else data
    data = replace(data, evaluation=data.with_role(Role.VALIDATION))
    data = with_inferred_groups(data, {"train": found.is_hard["train"], **found.hard_in_validation})
    seed = seed_hash("check", run.config.chosen_seed, run.config.flags.trial_seed)
    seed_torch(seed)
    method = plan.build(data).to(device)
    state = FitState(
        plan.algorithm, method, method.prepare(data), plan.schedule(data), seed, Processes(device)
    )
    fit(state, title="Checking the groups", announces=False)

    score, chance = validation_score(selected_record(state.records)), 1 / len(data.task.class_names)
    needed = chance + LEAST_GAIN_OVER_CHANCE * (1 - chance)
    figures = f"a model that balances them scores {score:.0%} on the worst, and {needed:.0%} would show one"
    if score >= needed:
        log.info("The inferred groups show a shortcut: %s.", figures)
    else:
        log.warning("The inferred groups show no shortcut: %s. The classes are the groups instead.", figures)
    return score >= needed


def _by_twins(run: Plan, data: GroupedData, device: torch.device, image_size: int | None) -> _Finding:
    settings = Inferring.of(run.config.hparams)
    # What trains on validation rows must not find true groups there either.
    is_blind = settings.infer_validation_groups or run.algorithm.trains_on_validation
    blind = data.with_role(Role.VALIDATION) if is_blind else {}
    names = [name for name in data.evaluation if name in blind or lacks_groups(data, name)]
    plan = _plan_of_twins(run, settings, image_size)
    if image_size or getattr(data.train.source, "is_random", False):
        data = plan.load()

    seed = seed_hash("twins", run.config.chosen_seed, run.config.flags.trial_seed)
    seed_torch(seed)
    pair: list[Any] = [plan.build(data).to(device) for _ in range(2)]
    checked = list(data.with_role(Role.VALIDATION)) if settings.xrm_check else []
    data = pair[0].prepare(
        replace(data, evaluation={name: data.evaluation[name] for name in names + checked})
    )
    twins = Twins(pair, data.train.targets)
    # Positions stand in for the groups, which are not to be read.
    train = replace(data.train, groups=torch.arange(len(data.train)))
    unscored = replace(data, task=replace(data.task, min_group_size=1), train=train, evaluation={})
    state = FitState(plan.algorithm, twins, unscored, plan.schedule(data), seed, Processes(device))
    fit(state, title="Inferring groups")

    is_hard = {name: twins.mistakes(split) for name, split in {"train": train, **data.evaluation}.items()}
    log.info(
        "Twins%s flipped %.1f%% of the labels, and find %.1f%% of training hard.",
        f" at {image_size} px" if image_size else "",
        100 * twins.flipped_share,
        100 * is_hard["train"].float().mean(),
    )
    used = {name: is_hard[name] for name in ["train", *names]}
    return _Finding(used, twins.flipped_share, {name: is_hard[name] for name in checked})


def _plan_of_twins(run: Plan, settings: Inferring, image_size: int | None) -> Plan:
    config = run.config
    of_the_data = {name: config.hparams[name] for name in run.dataset.settings.names()}
    hparams = {**config.twins, **of_the_data, "data_augmentation": False, "sampler": "uniform"}
    hparams["lr"] = settings.xrm_lr or hparams["lr"]
    hparams["image_size"] = image_size or hparams["image_size"]
    flags = replace(config.flags, algorithm="ERM", steps=settings.xrm_steps or config.flags.steps)
    return replace(run, config=replace(config, flags=flags, asked={}, hparams=hparams))


def warn_of_whole_classes(data: GroupedData) -> None:
    sizes = torch.tensor(data.task.group_sizes).view(-1, 2)
    if not sizes[:, 1].any():
        return
    is_whole = (sizes.any(1) & ~sizes.all(1)).tolist()
    if whole := [name for name, flag in zip(data.task.class_names, is_whole, strict=True) if flag]:
        log.warning("The twins split nothing off in: %s. Try other xrm_ settings.", some_of(whole))


def as_csv(data: GroupedData, is_hard: Mapping[str, Tensor]) -> str:
    """Each example's group, for data that has its inferred groups already."""
    splits = {"train": data.train, **data.evaluation}
    inputs = getattr(data.listing.source, "paths", None) or getattr(data.listing.source, "texts", None)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["example", "split", "label", "group", "input"])
    for name in is_hard:
        split = splits[name].labelled()[0]
        examples = zip(split.rows.tolist(), split.targets.tolist(), split.groups.tolist(), strict=True)
        for row, label, group in examples:
            names = data.task.class_names[label], data.task.group_names[group], inputs[row] if inputs else ""
            writer.writerow([row + 1, name, *map(csv_safe, names)])
    return text.getvalue()
