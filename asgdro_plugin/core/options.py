"""The step's options, and the checks on a set-up before it trains."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor, nn

MAX_GROUPS = 100_000
PERTURBATIONS = ("shared", "per_group", "momentum")


@dataclass(frozen=True)
class StepOptions:
    num_groups: int
    rho: float
    eta: float
    adjustment: float
    adaptive: bool
    perturbation: str
    micro_batch: int | None
    max_grad_norm: float | None
    max_groups: int
    ascent_fraction: float = 1.0
    gradient_matching: float | None = None

    def __post_init__(self) -> None:
        problems = [
            f"{name} must be a finite number, 0 or more, but is {value!r}."
            for name, value in [("rho", self.rho), ("eta", self.eta), ("adjustment", self.adjustment)]
            if not (isinstance(value, Real) and math.isfinite(value) and value >= 0)
        ]
        if not _is_count(self.num_groups):
            problems.append(f"num_groups must be a whole number, 1 or more, but is {self.num_groups!r}.")
        elif self.num_groups > self.max_groups:
            problems.append(
                f"{self.num_groups:,} groups are more than the limit of {self.max_groups:,}. "
                "Use coarser groups, or raise max_groups."
            )
        if self.perturbation not in PERTURBATIONS:
            problems.append(f"perturbation must be one of {PERTURBATIONS}, but is {self.perturbation!r}.")
        if not (isinstance(self.ascent_fraction, Real) and 0 < float(self.ascent_fraction) <= 1):
            problems.append(f"ascent_fraction must be above 0 and at most 1, not {self.ascent_fraction!r}.")
        elif self.ascent_fraction < 1 and self.perturbation == "momentum":
            problems.append('perturbation="momentum" has no ascent pass for ascent_fraction. Drop one.')
        if not (self.gradient_matching is None or 0 <= self.gradient_matching < math.inf):
            problems.append(f"gradient_matching must be 0 or more, or None, not {self.gradient_matching!r}.")
        elif self.gradient_matching is not None and self.perturbation != "shared":
            problems.append('Matching gradients, as SAGM does, needs perturbation="shared". Use that.')
        if not (self.micro_batch is None or _is_count(self.micro_batch)):
            problems.append(f"micro_batch must be a whole number, 1 or more, but is {self.micro_batch!r}.")
        if not (self.max_grad_norm is None or self.max_grad_norm > 0):
            problems.append(f"max_grad_norm must be above 0, or None, but is {self.max_grad_norm!r}.")
        if problems:
            raise ValueError(" ".join(problems))

    @property
    def perturbs_each_group(self) -> bool:
        return self.rho > 0 and self.perturbation == "per_group"

    @property
    def follows_momentum(self) -> bool:
        return self.rho > 0 and self.perturbation == "momentum"


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def check_setup(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError("model must be the torch.nn.Module itself, not its parameters.")
    if not hasattr(optimizer, "param_groups"):
        raise TypeError("optimizer must be a built optimiser, such as torch.optim.Adam(model.parameters()).")
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError("LBFGS re-evaluates a fixed objective, which ASGDRO lacks. Use SGD or Adam.")
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        raise ValueError("The model has lazy layers. Call it once on a batch before building the step.")
    if any(parameter.is_complex() for parameter in trained_parameters(optimizer)):
        raise ValueError("The perturbation is defined for real parameters. Store complex ones as real pairs.")


def check_will_step(optimizer: torch.optim.Optimizer) -> None:
    if not getattr(getattr(optimizer, "gradient_state", None), "sync_gradients", True):
        raise ValueError(
            "Accelerate is accumulating, so its optimiser would drop this batch. Use AcceleratedASGDRO from "
            "asgdro_plugin.trainers.accelerate, or ASGDROTrainer from asgdro_plugin.trainers.huggingface."
        )


def trained_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """The optimiser's parameters that require gradients, each once."""
    parameters = {id(p): p for group in optimizer.param_groups for p in group["params"] if p.requires_grad}
    if not parameters:
        raise ValueError(
            "There is nothing to train: every parameter of the optimiser is frozen. "
            "Set requires_grad=True on at least one."
        )
    return list(parameters.values())


def other_parameters(model: nn.Module, trained: list[Tensor]) -> list[Tensor]:
    """Those of the model that require gradients, but that the optimiser lacks."""
    known = set(map(id, trained))
    return [p for p in model.parameters() if p.requires_grad and id(p) not in known]
