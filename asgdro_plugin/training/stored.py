"""Reading a run back: its model, and the data that it was trained on."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from asgdro_plugin.data.grouped import GroupedData, Task
from asgdro_plugin.data.inferred import with_inferred_groups
from asgdro_plugin.data.own.in_memory import spec_in_memory
from asgdro_plugin.data.own.tables import Table
from asgdro_plugin.data.registry import DATASETS, find_dataset
from asgdro_plugin.data.spec import IN_MEMORY, is_path
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.hub import OWN_MODULE
from asgdro_plugin.methods.host import Host
from asgdro_plugin.methods.method import Method
from asgdro_plugin.methods.registry import ALGORITHMS
from asgdro_plugin.models.own import OwnNetwork, name_of
from asgdro_plugin.records.checkpoints import load_checkpoint, load_weights
from asgdro_plugin.records.repairs import load_selected
from asgdro_plugin.records.run_folder import RunFolder
from asgdro_plugin.training.fingerprint import fingerprint_of
from asgdro_plugin.training.identity import Origin
from asgdro_plugin.training.job import Job

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredRun:
    file: Path
    args: dict[str, Any]
    hparams: dict[str, Any]
    step: int
    method: Method
    """On the CPU, in eval mode."""
    is_hard: Mapping[str, torch.Tensor]

    def data(
        self,
        data_dir: Path | None = None,
        dataset: str | None = None,
        tables: Callable[[], Table] | None = None,
    ) -> GroupedData:
        """Without augmentation. The arguments say where the data is, if it has moved or is in memory."""
        job = stored_job(self.args, self.file, data_dir, dataset)
        if job.dataset in IN_MEMORY:
            raise UserError(
                f"{self.file} was trained on a {job.dataset}, of which it keeps no copy. Save that as a "
                "table, and give its path as --dataset."
            )
        if is_path(self.args["dataset"]) and not (dataset or Path(job.dataset).exists()):
            raise UserError(
                f"{self.file} was trained on {job.dataset}, now gone. Give its path as --dataset."
            )
        origin, task = Origin.of(RunFolder(self.file.parent)), self.method.task
        # A checkpoint without its folder has only the version of its defaults to tell its age.
        is_old = origin.began_at if origin.dataset else self.hparams.get("defaults_version", 1) == 1
        is_old = is_old and not (job.layout or task.encoding)
        request = replace(job.request({**self.hparams, "data_augmentation": False}), as_released=bool(is_old))
        if tables:
            spec = spec_in_memory(tables, job)
        elif is_path(self.args["dataset"]):
            spec = find_dataset(job.dataset, request)
        else:
            spec = DATASETS.find(job.dataset, needed_by=self.file)
        data = spec.load(request)
        was_drawn = bool(data.split_csv or data.environments or self.is_hard)
        if not origin.data.is_found_in(fingerprint_of(data, spec, request), in_order=was_drawn):
            raise other_data(self.file, job)
        if self.is_hard and len(self.is_hard["train"]) == len(data.train):
            data = with_inferred_groups(data, self.is_hard)
        if (data.task.class_names, data.task.group_sizes) != (task.class_names, task.group_sizes):
            raise other_data(self.file, job)
        return data


def read_run(path: Path, checkpoint: str, module: torch.nn.Module | None = None) -> StoredRun:
    folder = RunFolder((file := RunFolder(path).model_file(checkpoint)).parent)
    saved = load_selected(folder) if file == folder.selected_checkpoint else load_checkpoint(file)
    if not {"task", "model", "args", "hparams"} <= saved.keys():
        raise UserError(f"{file} is not a model that `asgdro train` saved. Give the run's folder.")
    if saved["step"] < saved.get("schedule", {}).get("first_scored", 0):
        log.warning("%s is from before %s's last phase took effect.", file, saved["args"]["algorithm"])
    algorithm = ALGORITHMS.find(saved["args"]["algorithm"], needed_by=file).of(saved["hparams"])
    task, backbone = Task(**saved["task"]), saved["hparams"].get("backbone") or ""
    if module is not None and not backbone.startswith(OWN_MODULE):
        raise UserError(f"{file} was not trained on a module of yours. Remove model.")
    if module is not None and name_of(module) != backbone:
        raise UserError(
            f"{file} was trained on your {backbone}, but this is {name_of(module)}. Build it alike."
        )
    with torch.random.fork_rng(devices=[]):
        method = (
            algorithm.rebuild(task) if module is None else algorithm.build(task, Host(OwnNetwork(module)))
        )
    load_weights(method, saved["model"], file)
    return StoredRun(
        file, saved["args"], saved["hparams"], saved["step"], method.eval(), saved.get("is_hard", {})
    )


def stored_job(args: Mapping[str, Any], file: Path, data_dir: Path | None, dataset: str | None) -> Job:
    flags = {name: value for name, value in args.items() if name in Job.__dataclass_fields__}
    if dataset and not is_path(args["dataset"]):
        log.warning("%s was trained on %s, so --dataset does not apply to it.", file, args["dataset"])
    elif dataset:
        flags["dataset"] = dataset
    if data_dir:
        flags["data_dir"] = data_dir.expanduser()
    try:
        return TypeAdapter(Job).validate_python({**flags, "output_dir": file.parent, "download": False})
    except ValidationError as error:
        raise UserError(f"The settings in {file} are damaged ({first_line(error)}). Restore it.") from None


def other_data(file: Path, job: Job) -> UserError:
    return UserError(
        f"The data in {job.data_dir or job.dataset} is not what {file} was trained on: its examples, labels, "
        "groups or order differ. Name the right copy with --data_dir, or with --dataset for your own data."
    )
