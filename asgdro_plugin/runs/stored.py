"""Reading a run back: its model, and the data that it was trained on."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError

from asgdro_plugin.algorithms.base.registration import ALGORITHMS
from asgdro_plugin.algorithms.methods.host import Host
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.config.flags import Job
from asgdro_plugin.config.run_config import RunConfig, is_path
from asgdro_plugin.data.custom.in_memory import spec_in_memory
from asgdro_plugin.data.grouped import GroupedData, Task
from asgdro_plugin.data.inferred import with_inferred_groups
from asgdro_plugin.data.readers.table import Table
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.spec import IN_MEMORY, DatasetSpec
from asgdro_plugin.datasets.lookup import DATASETS
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.models.options import USER_MODULE
from asgdro_plugin.models.user_module import UserNetwork, name_of
from asgdro_plugin.runs.checkpoints import fitting_weights, load_checkpoint
from asgdro_plugin.runs.folder import RunFolder
from asgdro_plugin.runs.manifest import read_manifest
from asgdro_plugin.runs.plan import Plan, dataset_of
from asgdro_plugin.runs.repairs import load_selected
from asgdro_plugin.runs.resuming import data_change
from asgdro_plugin.training.decision import Decision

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
    decision: Decision

    def data(
        self,
        data_dir: Path | None = None,
        dataset: str | None = None,
        table: Table | None = None,
    ) -> GroupedData:
        """Its data, without augmentation. The arguments say where it is, if it has moved or is in memory."""
        job = stored_job(self.args, self.file, data_dir, dataset)
        config = RunConfig(job, asked={}, hparams={**self.hparams, "data_augmentation": False})
        plan = Plan(
            config,
            spec_in_memory(table, job) if table else self._dataset(job),
            schema=Schema.of(self.method.task),
        )
        data = plan.load()
        stored = read_manifest(RunFolder(self.file.parent))
        was_drawn = bool(data.split_csv or data.environments or self.is_hard)
        if stored and data_change(stored, plan.fingerprint(data), plan, data, in_order=was_drawn):
            raise other_data(self.file, job)
        if self.is_hard and len(self.is_hard["train"]) == len(data.train):
            data = with_inferred_groups(data, self.is_hard)
        task = self.method.task
        if (data.task.class_names, data.task.group_sizes) != (task.class_names, task.group_sizes):
            raise other_data(self.file, job)
        return data

    def _dataset(self, job: Job) -> DatasetSpec:
        if job.dataset in IN_MEMORY:
            raise UserError(
                f"{self.file} was trained on a {job.dataset}, of which it keeps no copy. Save that as a "
                "table, and give its path as --dataset."
            )
        if not is_path(self.args["dataset"]):
            return DATASETS.find(job.dataset, needed_by=self.file)
        if job.dataset == self.args["dataset"] and not Path(job.dataset).exists():
            raise UserError(
                f"{self.file} was trained on {job.dataset}, now gone. Give its path as --dataset."
            )
        return dataset_of(job, self.hparams)


def read_run(path: Path, checkpoint: str, module: torch.nn.Module | None = None) -> StoredRun:
    """The model of a run's folder or checkpoint. A run of a user's own module needs that ``module``."""
    file = RunFolder(path).model_file(checkpoint)
    folder = RunFolder(file.parent)
    saved = load_selected(folder) if file == folder.selected_checkpoint else load_checkpoint(file)
    if not {"task", "model", "args", "hparams"} <= saved.keys():
        raise UserError(f"{file} is not a model that `asgdro train` saved. Give the run's folder.")
    args, hparams, task = saved["args"], saved["hparams"], Task(**saved["task"])
    if saved["step"] < saved.get("schedule", {}).get("first_scored", 0):
        log.warning("%s is from before %s's last phase took effect.", file, args["algorithm"])
    algorithm = ALGORITHMS.find(args["algorithm"], needed_by=file).of(hparams)
    if module is not None:
        _check_is_its_module(module, hparams.get("backbone") or "", file)
    with torch.random.fork_rng(devices=[]):
        method = (
            algorithm.rebuild(task) if module is None else algorithm.build(task, Host(UserNetwork(module)))
        )
    with fitting_weights(file):
        method.load_state_dict(saved["model"])
    is_hard, decision = saved.get("is_hard", {}), Decision(**saved["decision"])
    return StoredRun(file, args, hparams, saved["step"], method.eval(), is_hard, decision)


def _check_is_its_module(module: torch.nn.Module, backbone: str, file: Path) -> None:
    if not backbone.startswith(USER_MODULE):
        raise UserError(f"{file} was not trained on a module of yours. Remove model.")
    if name_of(module) != backbone:
        raise UserError(
            f"{file} was trained on your {backbone}, but this is {name_of(module)}. Build it alike."
        )


def stored_job(args: Mapping[str, Any], file: Path, data_dir: Path | None, dataset: str | None) -> Job:
    """A file's recorded flags, with the places that its data has moved to."""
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
