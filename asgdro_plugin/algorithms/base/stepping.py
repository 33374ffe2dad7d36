"""The hyperparameters of the optimiser and of the step, whose two halves an algorithm may each take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from asgdro_plugin.config.distributions import one_of, power_of_ten
from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.grouped import Task
from asgdro_plugin.data.small_groups import sizes_for_adjustment
from asgdro_plugin.data.spec import Loading
from asgdro_plugin.errors import UserError

if TYPE_CHECKING:
    import torch


class Optimizing(Settings):
    optimizer: Literal["adam", "adamw", "sgd"] = hparam("adam", "The optimiser")
    lr: NonNegativeFloat = hparam(1e-3, "The learning rate", known_as=["learning_rate"])
    weight_decay: NonNegativeFloat = hparam(0.0, "The optimiser's weight decay", known_as=["wd"])
    momentum: float = hparam(0.9, "SGD's momentum", ge=0, lt=1, only_if=("optimizer", ["sgd"]))
    amsgrad: bool = hparam(False, "Adam's AMSGrad variant", only_if=("optimizer", ["adam", "adamw"]))
    max_grad_norm: PositiveFloat | None = hparam(None, "Clips the gradient's norm", null_is_off=True)

    def build_optimizer(self, network: "torch.nn.Module") -> "torch.optim.Optimizer":
        import torch

        exempt = getattr(network, "undecayed", ()) if self.optimizer == "adamw" else ()
        named = list(network.named_parameters())
        groups: list[dict[str, Any]] = [{"params": [p for name, p in named if not name.endswith(exempt)]}]
        if exempt:
            groups.append({"params": [p for name, p in named if name.endswith(exempt)], "weight_decay": 0.0})
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, self.lr, self.momentum, weight_decay=self.weight_decay)
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, self.lr, weight_decay=self.weight_decay, amsgrad=self.amsgrad)


class Stepping(Optimizing, Loading):
    """The step with neither half, which is ERM's."""

    micro_batch: PositiveInt | None = hparam(None, "The most examples in one call", null_is_off=True)
    precision: Literal["fp32", "bf16", "fp16"] = hparam("fp32", "Of the training passes", known_as=["amp"])
    fast_paths: bool = hparam(True, "Shortcuts that change results by rounding alone")

    usual_sampler: ClassVar[str | None] = "uniform"
    """For fixed splits. None where it draws its own batches."""

    def weighted_groups(self, task: Task) -> Sequence[str]:
        """The groups that the step tells apart. With none, it takes the batch as one."""
        return ()

    def check_suits_a_host(self) -> None:
        """Refuse settings that only our own runner obeys."""

    def first_perturbed(self, steps: int) -> int:
        """In a run of that length."""
        return 0

    def step_options(self, task: Task) -> dict[str, Any]:
        """Keyword arguments for ``asgdro_plugin.ASGDRO``."""
        return {"rho": 0.0, **self.model_dump(include={"micro_batch", "max_grad_norm", "max_groups"})}


class Perturbing(Stepping):
    rho: NonNegativeFloat = hparam(one_of(0.2, 0.05, 0.2, 0.5, 0.8), "The radius of the perturbation")
    adaptive: bool = hparam(True, "Scales the perturbation by each weight's size")
    perturbation: Literal["shared", "per_group", "momentum"] = hparam(
        "shared", "Where its direction comes from", is_tuned=False
    )
    ascent_fraction: float = hparam(1.0, "Each group's share in the ascent", gt=0, le=1, is_tuned=False)
    sharpness_start: float = hparam(
        0.0, "The share of the run that passes unperturbed", ge=0, lt=1, is_tuned=False
    )

    def first_perturbed(self, steps: int) -> int:
        return int(self.sharpness_start * steps)

    def step_options(self, task: Task) -> dict[str, Any]:
        return super().step_options(task) | self.model_dump(
            include=Perturbing.names() - Stepping.names() - {"sharpness_start"}
        )

    @model_validator(mode="after")
    def _check_there_is_an_ascent_to_cut(self) -> "Perturbing":
        if self.perturbation == "momentum" and self.ascent_fraction < 1:
            raise ValueError("The perturbation momentum has no ascent pass for ascent_fraction to cut")
        return self


class Reweighting(Stepping):
    groupdro_eta: NonNegativeFloat = hparam(
        power_of_ten(0.01, -3, -1), "The step size of the group weights", known_as=["eta", "gamma"]
    )
    adjustment: NonNegativeFloat = hparam(0.0, "C, which favours small groups")

    usual_sampler = "balanced"

    def weighted_groups(self, task: Task) -> Sequence[str]:
        return task.group_names

    def step_options(self, task: Task) -> dict[str, Any]:
        if self.adjustment and task.group_sizes is None:
            raise UserError(
                "adjustment needs the size of each domain, which DomainBed does not pass to an algorithm. "
                "Remove it, or use `asgdro train`."
            )
        sizes = sizes_for_adjustment(task)
        own = {"eta": self.groupdro_eta, "adjustment": self.adjustment, "group_sizes": sizes}
        return super().step_options(task) | own
