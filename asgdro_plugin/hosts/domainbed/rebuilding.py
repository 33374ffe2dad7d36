"""The model and data of a finished run, built again by the checkout whose own classes it used."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asgdro_plugin.algorithms.base.registration import ALGORITHMS, for_hosts
from asgdro_plugin.algorithms.base.stepping import Stepping
from asgdro_plugin.algorithms.methods.method import Method
from asgdro_plugin.data.domain_splits import Domains
from asgdro_plugin.data.grouped import Rows, Sources, Task
from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.hook import register_for
from asgdro_plugin.hosts.checkouts import find_checkout
from asgdro_plugin.hosts.domainbed.hparams import network_switches
from asgdro_plugin.hosts.domainbed.networks import PRETRAINED_SIZE
from asgdro_plugin.hosts.driving import Driving
from asgdro_plugin.registry import plugin_remedy
from asgdro_plugin.runs import migration
from asgdro_plugin.runs.domainbed.models import HostModel


class HostAlgorithm(Method):
    """One of the host's algorithms, for analysis."""

    def __init__(self, task: Task, algorithm: Any) -> None:
        super().__init__(task, Stepping())
        self.algorithm = algorithm

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.algorithm.predict(inputs)
        return logits


@dataclass(frozen=True)
class HostExamples:
    """The host's environments, end to end."""

    examples: torch.utils.data.ConcatDataset[Any]

    def load(self, rows: Rows) -> Tensor:
        return torch.stack([self.examples[row][0] for row in rows.tolist()])


def hosts_method(saved: HostModel, task: Task, file: Path, checkout: Path | None) -> Method:
    """We build the networks that we know, and leave the others to a checkout."""
    hparams, ours = saved.hparams, for_hosts(ALGORITHMS.built_in()).get(saved.args["algorithm"])
    is_hosts_resnet = saved.input_shape[1:] == PRETRAINED_SIZE and not _needs_pretrained(hparams)
    if not ours or ("backbone" in ours.names() and not (hparams.get("backbone") or is_hosts_resnet)):
        algorithm = _hosts_algorithm(saved, checkout)
        return algorithm.method if isinstance(algorithm, Driving) else HostAlgorithm(task, algorithm)
    hparams = {**migration.UNRECORDED, **hparams, **network_switches(hparams)}
    if hparams["resnet50_augmix"]:  # In the host it overrides resnet18.
        hparams = {**hparams, "resnet18": False}
    with torch.random.fork_rng(devices=[]):
        method = ours.of(hparams).rebuild(replace(task, input_shape=saved.input_shape))
    try:
        missing = method.load_state_dict(saved.weights, strict=False).missing_keys
    except RuntimeError:
        missing = ["network."]
    if any(key.startswith("network.") for key in missing):
        raise UserError(
            f"The weights in {file} do not fit the network that its settings describe. "
            "It may come from a fork of DomainBed: load it there, and use asgdro_plugin.analysis in Python."
        )
    return method


def _needs_pretrained(hparams: dict[str, Any]) -> bool:
    """Otherwise the file has all that the model needs, and nothing is downloaded."""
    is_frozen = hparams.get("trainable_blocks") is not None
    return bool(is_frozen or hparams.get("vit") or hparams.get("backbone_preprocessing"))


def _hosts_algorithm(saved: HostModel, checkout: Path | None) -> Any:
    with _host_class("algorithms", saved.args["algorithm"], checkout) as algorithm_class:
        hparams = (
            saved.hparams if _needs_pretrained(saved.hparams) else {**saved.hparams, "pretrained": False}
        )
        if hparams.get("backbone"):
            hparams = {"native_encoder": migration.UNRECORDED["native_encoder"], **hparams}
        algorithm = algorithm_class(saved.input_shape, saved.num_classes, saved.num_domains, hparams)
        for name, buffer in algorithm.named_buffers(recurse=False):
            if not buffer.numel() and name in saved.weights:  # GroupDRO's q gets its size at the first step.
                setattr(algorithm, name, saved.weights[name])
        algorithm.load_state_dict(saved.weights)
    return algorithm


def hosts_domains(saved: HostModel, data_dir: Path | None, checkout: Path | None) -> Domains:
    with _host_class("datasets", saved.args["dataset"], checkout) as dataset_class:
        torch.manual_seed(saved.args["seed"])  # The MNIST sets are shuffled and coloured as they are built.
        hparams = {**saved.hparams, "data_augmentation": False}
        dataset = dataset_class(data_dir and str(data_dir), saved.args["test_envs"], hparams)
        environments = [dataset[i] for i in range(len(dataset))]
        source = HostExamples(torch.utils.data.ConcatDataset(environments))
        return Domains(
            getattr(dataset, "ENVIRONMENTS", None) or [str(i) for i in range(len(environments))],
            getattr(environments[0], "classes", None) or [str(i) for i in range(dataset.num_classes)],
            Sources(source, source, tuple(dataset.input_shape)),
            torch.cat([torch.as_tensor(_labels(environment)).long() for environment in environments]),
            torch.from_numpy(np.repeat(np.arange(len(environments)), list(map(len, environments)))),
        )


def _labels(environment: Any) -> Sequence[int] | Tensor:
    """Without decoding every picture, where the environment lists them."""
    if isinstance(environment, torch.utils.data.TensorDataset):
        return environment.tensors[1]
    if isinstance(environment, torch.utils.data.ConcatDataset):
        return [int(label) for part in environment.datasets for label in _labels(part)]
    if hasattr(environment, "samples"):
        return [label for _, label in environment.samples]
    if hasattr(getattr(environment, "dataset", None), "y_array"):
        labels: Tensor = environment.dataset.y_array[environment.indices]
        return labels
    return [int(environment[i][1]) for i in range(len(environment))]


@contextmanager
def _host_class(module: str, name: str, named_checkout: Path | None) -> Iterator[Any]:
    """A name comes from a file, so it must be one of the host's own classes, and nothing else there."""
    checkout = find_checkout(named_checkout)
    remedy = "Name the checkout that trained the run with --domainbed_dir."
    if checkout is None or not (checkout / "domainbed").is_dir():
        raise UserError(f"This run of {name} needs DomainBed's own code, which was not found. {remedy}")
    if str(checkout) not in sys.path:
        sys.path.append(str(checkout))
    register_for("domainbed")
    try:
        with torch.random.fork_rng(devices=[]), redirect_stdout(sys.stderr):
            host = import_module(f"domainbed.{module}")
            base = host.Algorithm if module == "algorithms" else host.MultipleDomainDataset
            found = vars(host).get(name)
            if not (isinstance(found, type) and issubclass(found, base)):
                raise UserError(f"{checkout} has no {name!r} among its {module}. {remedy} {plugin_remedy()}")
            yield found
    except UserError:
        raise
    except Exception as error:  # The host raises all kinds.
        hint = "Check --data_dir." if module == "datasets" else remedy
        raise UserError(f"DomainBed cannot rebuild the run's {name} ({first_line(error)}). {hint}") from error
