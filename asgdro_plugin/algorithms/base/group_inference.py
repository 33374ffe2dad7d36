"""The hyperparameters of finding groups from labels alone."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.data.inputs.kinds import KINDS
from asgdro_plugin.models.options import Network

_INFERRING = ("infer_groups", [True])


class Inferring(Settings):
    infer_groups: bool = hparam(False, "Finds the training groups from labels alone", is_tuned=False)
    infer_validation_groups: bool = hparam(
        False, "Selects on inferred groups even if there are true ones", is_tuned=False, only_if=_INFERRING
    )
    xrm_check: bool = hparam(
        True,
        "Trains on balanced classes unless the groups show a shortcut",
        is_tuned=False,
        only_if=_INFERRING,
    )
    xrm_lr: PositiveFloat | None = hparam(
        None, "The twins' learning rate", is_tuned=False, only_if=_INFERRING
    )
    xrm_steps: PositiveInt | None = hparam(None, "Their steps", is_tuned=False, only_if=_INFERRING)
    xrm_image_size: PositiveInt | None = hparam(
        None, "The side of the images that they see", is_tuned=False, only_if=_INFERRING
    )


def asked_of_twins(asked: Mapping[str, Any], incidental: Collection[str]) -> dict[str, Any]:
    """Only the choice of model reaches the twins, so that a trial's draws are judged on the same groups."""
    of_the_model = Network.names().union(*(kind.names() for kind in KINDS)) - {"resnet_dropout"}
    kept = {"precision", "micro_batch", "infer_groups", *of_the_model, *incidental}
    return {name: value for name, value in asked.items() if name in kept}
