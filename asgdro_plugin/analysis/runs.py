"""A run, ours or DomainBed's, opened with the data that it was trained on."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from asgdro_plugin.algorithms.clip import USES_CLIP
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.analysis.flags import Places
from asgdro_plugin.config.flags import DataFlags
from asgdro_plugin.config.run_config import RunConfig
from asgdro_plugin.data.domain_splits import split_domains
from asgdro_plugin.data.examples import Examples
from asgdro_plugin.data.grouped import GroupedData
from asgdro_plugin.data.spec import DataRequest
from asgdro_plugin.datasets.domains.specs import DRAWN_BY_SEED
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.domainbed.rebuilding import hosts_domains, hosts_method
from asgdro_plugin.runs.domainbed.models import HostModel, load_host_model
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.stored import other_data, read_run, stored_job
from asgdro_plugin.training.decision import Decision
from asgdro_plugin.training.devices import pick_device


@dataclass(frozen=True)
class OpenedRun:
    file: Path
    algorithm: str
    dataset: str
    step: int | None
    """None for DomainBed's files, which do not say."""
    method: Method
    model: nn.Module
    """From inputs to outputs, with the weights that evaluation used."""
    examples: Examples
    """Without augmentation."""
    device: torch.device
    decision: Decision
    """It moves the predictions, and is no part of the loss that was trained."""


def open_run(path: Path, places: Places) -> OpenedRun:
    device = pick_device(places.device)
    decision = Decision()
    if file := RunFolder(path).host_model:
        host = load_host_model(file)
        data = _hosts_data(host, places, file)
        args, step, method = host.args, None, hosts_method(host, data.task, file, places.domainbed_dir)
    else:
        run = read_run(path, places.checkpoint)
        file, args, step, method = run.file, run.args, run.step, run.method
        data, decision = run.data(places.data_dir, places.dataset), run.decision
    model, examples = method.to(device).eval().as_evaluated(), Examples.of(data)
    examples = examples.read_through(method.reading(examples.source))
    return OpenedRun(
        file, args["algorithm"], args["dataset"], step, method, model, examples, device, decision
    )


def _hosts_data(host: HostModel, places: Places, file: Path) -> GroupedData:
    """Our loader has the host's splits and pixels, and needs no checkout."""
    if host.args.get("val_envs"):
        raise UserError(f"{file} was split by OoD-Bench's --val_envs, which we lack. Use a run without it.")
    names = host.args.keys() & {*DataFlags.__dataclass_fields__, "uda_holdout_fraction"}
    job = stored_job({name: host.args[name] for name in names}, file, places.data_dir, places.dataset)
    request = DataRequest.of(RunConfig(job, asked={}, hparams={"data_augmentation": False}))
    spec = DATASETS.built_in().get(job.dataset)
    if spec and spec.environments and spec.name not in DRAWN_BY_SEED:
        data = spec.load(request)
    elif host.hparams.get(USES_CLIP):
        raise UserError(f"A CLIP run on {job.dataset} kept no way back to its pictures. Use `asgdro train`.")
    else:
        data = split_domains(hosts_domains(host, job.data_dir, places.domainbed_dir), request)
    if (len(data.task.class_names), len(data.task.group_names)) != (host.num_classes, host.num_domains):
        raise other_data(file, job)
    return data
