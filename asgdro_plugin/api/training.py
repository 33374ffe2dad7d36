"""``asgdro train`` from Python."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.api.calling import as_a_function, as_flags
from asgdro_plugin.config.fields import parse_json
from asgdro_plugin.config.flags import Job
from asgdro_plugin.data.custom.in_memory import spec_in_memory, table_in_memory
from asgdro_plugin.data.readers.table import Table, TableLimits
from asgdro_plugin.data.spec import DATA_FRAME, DatasetSpec
from asgdro_plugin.errors import UserError
from asgdro_plugin.models.options import OF_OUR_NETWORKS
from asgdro_plugin.models.user_module import name_of
from asgdro_plugin.runs import runner
from asgdro_plugin.runs.plan import plan
from asgdro_plugin.runs.trained_model import Place, TrainedModel, trained_model


def train(
    dataset: Any,
    algorithm: str = "ASGDRO",
    output_dir: Place | None = None,
    hparams: Mapping[str, Any] | str | None = None,
    *,
    model: nn.Module | None = None,
    quiet: bool = False,
    **flags: Any,
) -> TrainedModel:
    """Train one model, or resume its run, and return the one that validation selected.

    Args:
        dataset: A name, a path, a DataFrame, a list of dicts, a ``Dataset`` of (input, label, group), or a
            dict of such ``Dataset``s under ``"train"``, ``"val"`` and ``"test"``.
        algorithm: A name that ``asgdro algorithms`` lists.
        output_dir: The run's own folder.
        hparams: Hyperparameters by name, such as ``{"rho": 0.5}``.
        model: Your own network, from a batch of inputs to logits. A copy of it is trained.
        quiet: Show only warnings.
        **flags: Any other flag of ``asgdro train``, such as ``groupby=["label", "site"]`` or ``steps=500``.
    """
    with as_a_function(quiet), _leaving_torch_as_it_was():
        if output_dir is None:
            raise UserError('The run has no folder. Give output_dir, such as "runs/first".')
        given = parse_json(hparams) if isinstance(hparams, str) else dict(hparams or {})
        is_named = isinstance(dataset, str | os.PathLike)
        text = _as_json(given if model is None else _with_module(given, model, algorithm))
        named = {"dataset": dataset if is_named else "", "algorithm": algorithm, "output_dir": output_dir}
        job, spec = as_flags(Job, {**flags, **named, "hparams": text}), None
        if job.skip_model_save:
            raise UserError("train returns the model, so it must be kept. Remove skip_model_save.")
        if not is_named:
            job, spec = _in_memory(job, dataset, given, has_module=model is not None)
        checked = replace(plan(job, spec), module=model)
        runner.train(checked, owns_process=False)
        return trained_model(checked.config.flags.output_dir, module=model)


def _as_json(hparams: Mapping[str, Any]) -> str | None:
    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike) or getattr(value, "ndim", None) == 0:
            return os.fspath(value) if isinstance(value, os.PathLike) else value.item()
        raise UserError(
            f"A hyperparameter is a {type(value).__name__}. Give a number or text; a network is `model`."
        )

    return json.dumps(hparams, default=plain) if hparams else None


def _with_module(given: Mapping[str, Any], model: nn.Module, algorithm: str) -> dict[str, Any]:
    if "backbone" not in ALGORITHMS.find(algorithm).names():
        raise UserError(f"{algorithm} has a network of its own. Remove model, or choose ASGDRO.")
    if idle := sorted(given.keys() & {"backbone", *OF_OUR_NETWORKS}):
        raise UserError(f"{idle[0]} shapes a network that we build, and you passed your own. Remove one.")
    return {**given, "backbone": name_of(model)}


def _in_memory(job: Job, data: Any, given: Mapping[str, Any], *, has_module: bool) -> tuple[Job, DatasetSpec]:
    table = table_in_memory(data, TableLimits.of(given))
    names_inputs = job.path_column or job.text_column or job.feature_columns
    has_usual_inputs = any(table.title(name) for name in ("path", "text"))
    if table.path.name == DATA_FRAME and not (names_inputs or has_usual_inputs):
        job = replace(job, feature_columns=("*",))
    if not has_module:
        _check_suits_our_networks(table)
    spec = spec_in_memory(table, job)
    return replace(job, dataset=spec.name), spec


def _check_suits_our_networks(table: Table) -> None:
    if table.held and hasattr(first := table.held[0], "shape"):
        first = torch.as_tensor(first)
        has_channels_last = first.ndim == 3 and first.shape[2] in (1, 3) and first.shape[0] > 3
        if first.ndim not in (1, 3) or has_channels_last or not first.is_floating_point():
            raise UserError(
                f"The Dataset's inputs are {first.dtype} of shape {tuple(first.shape)}. Our networks take "
                "floats of shape (features,) or (channels, height, width). Convert them, or pass your own "
                "model."
            )


@contextmanager
def _leaving_torch_as_it_was() -> Iterator[None]:
    """A run seeds torch. The caller's later draws must not all be the same for that."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad():
            yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
