"""The hyperparameters of finding groups from labels alone."""

from pydantic import PositiveFloat, PositiveInt

from asgdro_plugin.hparams import Settings, option

_INFERRING = ("infer_groups", [True])


class Inferring(Settings):
    infer_groups: bool = option(False, "Finds the training groups from labels alone", is_tuned=False)
    infer_validation_groups: bool = option(
        False, "Selects on inferred groups even if there are true ones", is_tuned=False, only_if=_INFERRING
    )
    xrm_lr: PositiveFloat | None = option(
        None, "The twins' learning rate", is_tuned=False, only_if=_INFERRING
    )
    xrm_steps: PositiveInt | None = option(None, "Their steps", is_tuned=False, only_if=_INFERRING)
    xrm_image_size: PositiveInt | None = option(
        None, "The side of the images that they see", is_tuned=False, only_if=_INFERRING
    )
