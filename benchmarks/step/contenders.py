"""Each contender is a function that takes one step on a list of minibatches, one for each group."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.models.fast_paths import FastPaths
from asgdro_plugin.models.networks import batch_norms
from asgdro_plugin.training.allocator import keep_freed_memory
from benchmarks.step.workloads import CLASSES, Workload

Minibatches = list[tuple[Tensor, Tensor]]
Step = Callable[[Minibatches], object]
LR, RHO, ETA = 1e-5, 0.05, 0.01
FAST_PATHS = ("channels_last", "fused", "folds", "one_pixel_convolutions", "products")
DOMAINBED_DIR = Path(os.environ.get("DOMAINBED_DIR", "~/DomainBed")).expanduser()


def _method(workload: Workload, algorithm: str, groups: int, are_domains: bool, **options: Any) -> Any:
    torch.manual_seed(0)
    hparams = {
        "backbone": workload.backbone,
        "freeze_bn": workload.freeze_bn,
        "lr": LR,
        "rho": RHO,
        **options,
    }
    return (
        ALGORITHMS.find(algorithm).of(hparams).build(workload.task(groups, are_domains=are_domains)).train()
    )


class PlainNetwork(nn.Module):
    """The same weights as ours, called as they are."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        super().__init__()
        self.network = _method(workload, "ERM", 1, False, fast_paths=False).network.to(device)
        self._as_inputs = workload.as_inputs

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self._as_inputs(x))

    def group_losses(self, minibatches: Minibatches) -> Tensor:
        return torch.stack([F.cross_entropy(self(x), y) for x, y in minibatches])


def _joined(minibatches: Minibatches) -> list[Tensor]:
    return [torch.cat(part) for part in zip(*minibatches, strict=True)]


def _reweighted(q: Tensor, losses: Tensor) -> Tensor:
    q *= (ETA * losses.detach()).exp()
    q /= q.sum()
    return losses @ q


def plain_erm(workload: Workload, device: torch.device) -> Step:
    network = PlainNetwork(workload, device)
    optimizer = torch.optim.Adam(network.parameters(), LR)

    def step(minibatches: Minibatches) -> float:
        x, y = _joined(minibatches)
        optimizer.zero_grad()
        loss = F.cross_entropy(network(x), y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def domainbed_groupdro(workload: Workload, device: torch.device) -> Step:
    """The host's own class, around our workload's network."""
    sys.path.append(str(DOMAINBED_DIR))
    from domainbed import algorithms, hparams_registry

    hparams = hparams_registry.default_hparams("GroupDRO", "Debug28")
    algorithm = algorithms.GroupDRO((3, 28, 28), CLASSES, workload.groups, hparams)
    del algorithm.featurizer, algorithm.classifier
    algorithm.network = PlainNetwork(workload, device)
    algorithm.optimizer = torch.optim.Adam(algorithm.network.parameters(), LR)
    return algorithm.update


def plain_asgdro(workload: Workload, device: torch.device) -> Step:
    """As the authors run it: a call per group, and a Python loop over the parameters."""
    network = PlainNetwork(workload, device)
    parameters = list(network.parameters())
    optimizer = torch.optim.Adam(parameters, LR)
    q = torch.ones(workload.groups, device=device)

    def step(minibatches: Minibatches) -> float:
        for layer in batch_norms(network):
            layer.momentum = 0.1
        network.group_losses(minibatches).mean().backward()
        with torch.no_grad():
            length = RHO / (torch.stack([(p.abs() * p.grad).norm() for p in parameters]).norm() + 1e-12)
            origins = [p.clone() for p in parameters]
            for p in parameters:
                p += p**2 * p.grad * length
        optimizer.zero_grad()
        for layer in batch_norms(network):
            layer.momentum = 0.0
        loss = _reweighted(q, network.group_losses(minibatches))
        loss.backward()
        for p, origin in zip(parameters, origins, strict=True):
            p.data = origin
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def library_sam(workload: Workload, device: torch.device) -> Step:
    """pytorch-optimizer's adaptive SAM, with one call for the whole batch in each pass."""
    from pytorch_optimizer import SAM

    network = PlainNetwork(workload, device)
    optimizer = SAM(network.parameters(), torch.optim.Adam, rho=RHO, adaptive=True, lr=LR)
    q = torch.ones(workload.groups, device=device)

    def step(minibatches: Minibatches) -> float:
        x, y = _joined(minibatches)
        F.cross_entropy(network(x), y).backward()
        optimizer.first_step(zero_grad=True)
        loss = _reweighted(q, F.cross_entropy(network(x), y, reduction="none").view(len(q), -1).mean(1))
        loss.backward()
        optimizer.second_step(zero_grad=True)
        return loss.item()

    return step


def ours(
    workload: Workload,
    device: torch.device,
    algorithm: str = "ASGDRO",
    groups: int = 0,
    without: str = "",
    **options: Any,
) -> Step:
    """With ``groups``, the batch is spread over that many, which are not domains."""
    if device.type == "cpu" and without != "allocator":
        keep_freed_memory()
    options = {"batch_norm": "joint", **options}
    method = _method(workload, algorithm, groups or workload.groups, not groups, **options).to(device)
    if without == "fused":
        method.optimizer.param_groups[0]["fused"] = False
    elif without in vars(method._fast):
        method._fast = replace(method._fast, **{without: getattr(FastPaths(), without)})
    if method.scaler:  # From its usual start it would skip the first steps.
        method.robust.scaler = torch.amp.GradScaler(device.type, init_scale=256)

    def step(minibatches: Minibatches) -> float:
        x, y = _joined(minibatches)
        ids = torch.arange(len(y)) * len(method.task.group_names) // len(y)
        result = method.update(workload.as_inputs(x), y, ids)
        if result.skipped:
            raise FloatingPointError("A skipped step would look fast.")
        return result.loss.item()

    return step


Builder = Callable[[Workload, torch.device], Step]
THEIRS: dict[str, Builder] = {
    "plain_erm": plain_erm,
    "domainbed_groupdro": domainbed_groupdro,
    "pytorch_optimizer": library_sam,
    "plain_asgdro": plain_asgdro,
    "no_allocator": partial(ours, without="allocator"),
}
OURS: dict[str, Builder] = {
    "exact": ours,
    "erm": partial(ours, algorithm="ERM"),
    "momentum": partial(ours, perturbation="momentum"),
    "fraction": partial(ours, ascent_fraction=0.25),
    "per_group": partial(ours, perturbation="per_group"),
    "4_groups": partial(ours, groups=4),
    "4000_groups": partial(ours, groups=4000),
    "apart": partial(ours, batch_norm="per_group"),
    "no_splits_batch_norm": partial(ours, batch_norm="per_group", without="splits_batch_norm"),
    **{f"no_{path}": partial(ours, without=path) for path in FAST_PATHS},
    "compile": partial(ours, compile=True),
    "bf16": partial(ours, precision="bf16"),
    "fp16": partial(ours, precision="fp16"),
}
