"""Choosing weights by name or path, and loading them with failures turned into one clear message."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from asgdro_plugin.config.fields import Settings, hparam
from asgdro_plugin.errors import UserError, first_line

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
USER_MODULE = "own module "
"""How ``backbone`` begins where the network is a module that a user passed from Python."""
# transformers would fetch and run GPU kernels, and have the Hub convert weights for a second download.
WEIGHTS_ONLY = {"USE_HUB_KERNELS": "NO", "DISABLE_SAFETENSORS_CONVERSION": "YES"}


class Pretrained(Settings):
    pretrained: bool = hparam(True, "False gives random weights and downloads nothing")


class Backbone(Pretrained):
    """Both the model and the reading of its inputs depend on these."""

    backbone: str | None = hparam(
        None, "The network", known_as=("model", "vit", "dinov2"), is_tuned=False, may_be_path=True
    )
    image_size: PositiveInt | None = hparam(None, "The side of the square that it sees", is_tuned=False)
    trainable_blocks: NonNegativeInt | None = hparam(
        None, "How many of its last blocks train beside the head", is_tuned=False, null_is_off=True
    )
    backbone_preprocessing: bool = hparam(False, "Normalises images as the backbone's makers did")


def name_or_folder(name: str | None) -> str:
    """Not through ``Path``, which on Windows would put a backslash into a Hub name."""
    return os.path.expanduser(name or "").removesuffix("/")  # noqa: PTH111


def looks_like_path(name: str) -> bool:
    is_windows_path = "\\" in name or bool(PureWindowsPath(name).drive)
    return is_windows_path or name.startswith((".", "/", "~", "local-dir:")) or name.endswith(WEIGHT_SUFFIXES)


@contextmanager
def loading_weights(setting: str, name: str) -> Iterator[None]:
    """Each client has its own errors for a missing network, model or file, so any failure counts."""
    hub_log = logging.getLogger("huggingface_hub")
    level = hub_log.level
    hub_log.setLevel(logging.ERROR)  # It would report every retry.
    try:
        yield
    except (UserError, ModuleNotFoundError):  # A missing library is no fault of the name or the connection.
        raise
    except Exception as error:
        raise UserError(
            f"Cannot load the {setting} {name!r} ({first_line(error)}). Check the name and the connection "
            f"to huggingface.co, or download it elsewhere and set {setting} to the local path. "
            'For random weights, set "pretrained": false.'
        ) from error
    finally:
        hub_log.setLevel(level)


def read_config(name: str, *, download: bool, title: str = "config.json") -> dict[str, Any]:
    """A JSON file of a local folder or of a repository on the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(name).is_dir():
        file = Path(name) / title
    elif isinstance(cached := try_to_load_from_cache(name, title), str):
        file = Path(cached)
    elif download:
        file = Path(hf_hub_download(name, title))
    else:
        raise UserError(
            f"With pretrained false nothing is downloaded, but the architecture of {name!r} is not on this "
            "machine. Give a timm name, or a local folder that holds the model's config.json."
        )
    config: dict[str, Any] = json.loads(file.read_text(encoding="utf-8-sig"))
    return config


def import_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # It lists the head's weights, which we drop on purpose.
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def _fetching_weights_only() -> Iterator[None]:
    """Variables, since older releases refuse the matching argument. The user's other models are spared."""
    before = {name: os.environ[name] for name in WEIGHTS_ONLY if name in os.environ}
    os.environ.update(WEIGHTS_ONLY)
    try:
        yield
    finally:
        for name in WEIGHTS_ONLY:
            del os.environ[name]
        os.environ.update(before)


@_fetching_weights_only()
def transformers_model(name: str, *, pretrained: bool, num_labels: int | None = None) -> Any:
    """Headless, or a text classifier. It is float32 and in training mode, like any other new module."""
    transformers = import_transformers()
    kind = transformers.AutoModelForSequenceClassification if num_labels else transformers.AutoModel
    head = {"num_labels": num_labels} if num_labels else {}
    if pretrained:
        model = kind.from_pretrained(name, ignore_mismatched_sizes=bool(head), **head)
    else:
        read_config(name, download=False)
        model = kind.from_config(transformers.AutoConfig.from_pretrained(name, local_files_only=True, **head))
    return model.float().train()
