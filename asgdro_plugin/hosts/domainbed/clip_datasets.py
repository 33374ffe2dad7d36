"""For CLIP's methods, a host's data set becomes cached embeddings and tells them its class names."""

from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, TensorDataset

from asgdro_plugin.algorithms.clip import CLIP
from asgdro_plugin.algorithms.methods.frozen_clip import as_clip_sees
from asgdro_plugin.data.grouped import Source, Task, TensorSource, in_batches
from asgdro_plugin.data.inputs.images import Images
from asgdro_plugin.datasets.benchmarks.digits import DIGIT_NAMES
from asgdro_plugin.datasets.wilds.examples import class_names_of
from asgdro_plugin.datasets.wilds.folders import InputPaths
from asgdro_plugin.datasets.wilds.recipes import RECIPES
from asgdro_plugin.errors import UserError

CLASS_NAMES = {"DebugDigits": DIGIT_NAMES, "RotatedMNIST": DIGIT_NAMES, "ColoredMNIST": ("5-9", "0-4")}
_found_names: list[list[str]] = []  # Unlike a user's, these give way when the dict meets another data set.


def embed_environments(dataset: Any, hparams: MutableMapping[str, Any]) -> None:
    names = _class_names(dataset)
    cache = CLIP.of(hparams).embeddings("cuda" if torch.cuda.is_available() else "cpu")
    dataset.datasets = [TensorDataset(*_embedded(each, cache, names)) for each in dataset.datasets]
    dataset.N_WORKERS = 0  # Nothing is left to decode.
    if names:
        dataset.num_classes = len(names)
        # The host passes this very dict to the algorithm, and saves it with the model.
        if hparams.get("class_names") is None or any(hparams["class_names"] is each for each in _found_names):
            hparams["class_names"] = list(names)
            _found_names.append(hparams["class_names"])
        CLIP.of(hparams).class_words(Task((), tuple(names), (), None))


def _class_names(dataset: Any) -> Sequence[str]:
    first = dataset.datasets[0]
    if _is_image_folder(first):
        return sorted(set().union(*(environment.classes for environment in dataset.datasets)))
    if _is_wilds(first):
        return class_names_of(RECIPES[first.dataset.dataset_name], first.dataset)
    return getattr(dataset, "class_list", None) or CLASS_NAMES.get(type(dataset).__name__, ())


def _is_image_folder(environment: Any) -> bool:
    return hasattr(environment, "samples") and hasattr(environment, "classes")


def _is_wilds(environment: Any) -> bool:
    return getattr(getattr(environment, "dataset", None), "dataset_name", None) in RECIPES


def _embedded(environment: Any, cache: Any, names: Sequence[str]) -> tuple[Tensor, Tensor]:
    source: Source
    if isinstance(environment, TensorDataset):
        source, labels = TensorSource(environment.tensors[0]), environment.tensors[1]
    else:
        paths, targets = _files(environment, names)
        source, labels = Images().sources(paths, "domainbed").plain, torch.tensor(targets)
    rows = np.arange(len(labels))
    features = cache.of(as_clip_sees(source, cache.frozen), rows)
    return torch.cat([features.load(part) for part in in_batches(rows, 64)]), labels


def _files(environment: Any, names: Sequence[str]) -> tuple[list[str], list[int]]:
    if _is_image_folder(environment):  # Numbered over all domains, so that labels and names agree.
        label_of = [names.index(name) for name in environment.classes]
        return [path for path, _ in environment.samples], [label_of[i] for _, i in environment.samples]
    if _is_wilds(environment):
        wilds, rows = environment.dataset, environment.indices.tolist()
        paths = InputPaths(RECIPES[wilds.dataset_name], wilds)
        return [paths[row] for row in rows], wilds.y_array[rows].tolist()
    if isinstance(environment, ConcatDataset):
        parts = [_files(part, names) for part in environment.datasets]
        return [path for paths, _ in parts for path in paths], [y for _, labels in parts for y in labels]
    if hasattr(environment, "image_paths"):  # Spawrious
        return list(environment.image_paths), [environment.class_index] * len(environment)
    raise UserError(
        f"CLIP's methods cannot find the pictures of a {type(environment).__name__}. "
        "Make each environment an ImageFolder, or a TensorDataset of pictures in [0, 1]."
    )
