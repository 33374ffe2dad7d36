"""The ``model.pkl`` that DomainBed saves, read as tensors and plain data so that no code in it runs."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.errors import UserError
from asgdro_plugin.runs.torch_files import check_checksums

NEEDED_ARGS = {"dataset", "algorithm", "test_envs", "trial_seed", "holdout_fraction", "seed"}


class HostModel(NamedTuple):
    args: dict[str, Any]
    hparams: dict[str, Any]
    input_shape: tuple[int, ...]
    num_classes: int
    num_domains: int
    weights: dict[str, Tensor]


def load_host_model(path: Path) -> HostModel:
    try:
        if zipfile.is_zipfile(path):  # Before 1.6, torch wrote no archives.
            check_checksums(path)
        with torch.serialization.safe_globals(_numpy_scalars()):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage shows as any of several errors.
        cause = "it is cut off or damaged"
        with suppress(Exception), torch.serialization.safe_globals(_numpy_scalars()):
            if torch.serialization.get_unsafe_globals_in_checkpoint(path):
                cause = "it holds Python objects, which could run code"
        raise UserError(f"Cannot read {path}: {cause}. Use a file as DomainBed saves it.") from error
    try:
        hparams = {n: v.item() if isinstance(v, np.generic) else v for n, v in saved["model_hparams"].items()}
        sizes = (
            tuple(saved["model_input_shape"]),
            int(saved["model_num_classes"]),
            int(saved["model_num_domains"]),
        )
        model = HostModel(dict(saved["args"]), hparams, *sizes, dict(saved["model_dict"]))
        if model.args.keys() >= NEEDED_ARGS:
            return model
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        pass
    raise UserError(f"{path} lacks the settings that DomainBed saves with a model. Give a run's model.pkl.")


def _numpy_scalars() -> list[Any]:
    """The host's random hyperparameters are NumPy's numbers, under the names of NumPy 1 or 2."""
    scalar = np.float64(0).__reduce__()[0]
    kinds = [type(np.dtype(kind)) for kind in ("?", "i4", "i8", "f4", "f8", "U1")]
    return [*((scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")), np.dtype, *kinds]
