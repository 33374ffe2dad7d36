"""From ``clip_backbone`` to an open_clip model with the right weights and activation."""

import logging
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip

from asgdro_plugin.errors import UserError, closest, match_name
from asgdro_plugin.models.frozen import same_in_every_job
from asgdro_plugin.models.hub import (
    OPEN_CLIP_CONFIG,
    OPEN_CLIP_WEIGHTS,
    WEIGHT_SUFFIXES,
    Repository,
    loading,
    looks_like_path,
)
from asgdro_plugin.models.options import ClipModel

PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_tags_of = open_clip.list_pretrained_tags_by_model
OPENAI_REPOSITORY = "timm/vit_base_patch16_clip_224.openai"


@dataclass(frozen=True)
class _Source:
    """What ``clip_backbone`` names: an architecture, and where its weights come from."""

    architecture: str
    """A name as open_clip takes it, perhaps with ``local-dir:``."""
    tag: str | None = None
    file: Path | None = None


def load_open_clip(hparams: ClipModel) -> tuple[Any, Any, dict[str, Any]]:
    """The model in float32, its tokenizer and its configuration."""
    name = hparams.clip_backbone
    with loading("clip_backbone", name):
        source = _parse(name, needs_weights=hparams.pretrained)
        config = open_clip.get_model_config(source.architecture)
        _require_causal_text(name, config)
        model = _create(source, config, hparams)
        return model.eval().requires_grad_(False), open_clip.get_tokenizer(source.architecture), config


def _parse(name: str, *, needs_weights: bool) -> _Source:
    known = open_clip.list_models()
    path = Path(name.removeprefix("local-dir:")).expanduser()
    head, _, tail = name.partition(":")
    architecture = head.replace("/", "-").replace("@", "-").removesuffix("px")  # OpenAI's ViT-L/14@336px
    if architecture.lower() in map(str.lower, known):
        architecture = match_name("CLIP architecture", architecture, known)
        tag, _, after = tail.partition(":")
        tag, place = (tag, after) if re.fullmatch(r"[\w-]{2,}", tag) else ("", tail)
        file = _weights_at(Path(place).expanduser()) if place else None
        if tag:
            tag = match_name(f"tag of {architecture}", tag, _tags_of(architecture))
        return _Source(architecture, tag or (None if file else "openai"), file)
    if path.is_dir():
        if not (path / OPEN_CLIP_CONFIG).is_file():
            raise UserError(
                f"{path} has no {OPEN_CLIP_CONFIG}. Use a folder in open_clip's format, not transformers', "
                f"or write the architecture and tag in front, as in ViT-B-16:openai:{path}."
            )
        return _Source(f"local-dir:{path}", file=_weights_at(path) if needs_weights else None)
    if path.is_file() or looks_like_path(name):
        if (_weights_at(path).parent / OPEN_CLIP_CONFIG).is_file():
            return _Source(f"local-dir:{path.parent}", file=path)
        if path.stem in known:
            return _Source(path.stem, file=path)
        raise UserError(f"Cannot tell the architecture of {path}. Write it in front: ViT-B-16:openai:{path}.")
    if "/" in name and not name.lower().startswith(("vit-", "rn")):
        if not needs_weights:
            raise UserError("With pretrained false nothing is downloaded. Name an architecture like RN50.")
        repository = Repository.named(name)
        repository.config(OPEN_CLIP_CONFIG)
        return _Source(f"local-dir:{repository.folder}", file=repository.weights(OPEN_CLIP_WEIGHTS))
    guess = closest(architecture, known)
    hint = f" Did you mean {guess!r}?" if guess else ""
    raise UserError(
        f"Unknown clip_backbone {name!r}.{hint} Give an open_clip architecture, with a tag as in "
        "ViT-B-16:laion2b_s34b_b88k, a Hugging Face name, or a local path."
    )


def _weights_at(path: Path) -> Path:
    """The file itself, or a folder's only weights."""
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix in WEIGHT_SUFFIXES)
        standard = [file for file in files if file.name.startswith("open_clip_")]  # One model in two formats.
        if not standard and len(files) != 1:
            found = ", ".join(file.name for file in files) or "none"
            raise UserError(f"{path} must hold one file of weights, but has {found}. Name the file itself.")
        path = (standard or files)[0]
    if not path.is_file():
        raise UserError(f"clip_backbone names {path}, but nothing is there. Check the path.")
    if path.suffix != ".safetensors" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise UserError(
                    f"{path} is a TorchScript program, which open_clip does not read. Download the same "
                    f"weights from the Hugging Face Hub, such as {OPENAI_REPOSITORY}, and name that folder."
                )
    return path


def _require_causal_text(name: str, config: dict[str, Any]) -> None:
    """Refuse a text tower unlike CLIP's.

    Sharing a prefix is exact only where no token looks ahead and the end token carries the meaning.
    """
    text = config.get("text_cfg") or {}
    unusual = ["no_causal_mask", "embed_cls", "variable_text"]
    unusual += ["hf_model_name", "hf_tokenizer_name", "tokenizer_type"]
    pooling, architecture = text.get("pool_type", "argmax"), text.get("text_arch", "clip")
    is_plain = pooling in ("argmax", "eos") and architecture == "clip"
    if not (text and is_plain and "vision_cfg" in config) or any(text.get(option) for option in unusual):
        raise UserError(
            f"{name} does not have CLIP's causal text tower and tokenizer, which prompts here rely on. "
            "Choose a model such as ViT-B-16 or RN50."
        )


def _require_one_reading(source: _Source, hparams: ClipModel) -> None:
    """Refuse a bare file of weights if its architecture's tags differ in activation or preprocessing."""
    tags = _tags_of(source.architecture)
    published = [open_clip.get_pretrained_cfg(source.architecture, tag) for tag in tags]
    keys = (*PREPROCESSING, *(["quick_gelu"] if hparams.clip_quick_gelu is None else []))
    if differing := [key for key in keys if len({repr(each.get(key) or None) for each in published}) > 1]:
        raise UserError(
            f"{source.file} does not say which activation or preprocessing it was trained with "
            f"({', '.join(differing)}). Add the tag that it comes from: "
            f"{source.architecture}:TAG:{source.file}, with one of {', '.join(tags)}."
        )


def _create(source: _Source, config: dict[str, Any], hparams: ClipModel) -> Any:
    published = open_clip.get_pretrained_cfg(source.architecture, source.tag) if source.tag else {}
    if hparams.pretrained and source.tag and not published:
        tags = ", ".join(_tags_of(source.architecture)) or "none"
        raise UserError(f"OpenAI has no {source.architecture}. Add a tag after a colon; it has: {tags}.")
    quick_gelu = bool(config.get("quick_gelu") or published.get("quick_gelu"))
    if hparams.pretrained and source.file and not source.tag:
        _require_one_reading(source, hparams)
    file = source.file
    if (
        hparams.pretrained
        and not (file or published.get("file"))
        and published.get("hf_hub", "").endswith("/")
    ):
        file = Repository.named(published["hf_hub"]).weights(OPEN_CLIP_WEIGHTS)
    fetches = hparams.pretrained and file is None
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)  # open_clip logs what it raises, and warns of weights still to come.
    try:
        with same_in_every_job():
            model = open_clip.create_model(
                source.architecture,
                source.tag if fetches else None,
                load_weights=fetches,
                require_pretrained=fetches,
                force_quick_gelu=quick_gelu,
                force_preprocess_cfg={key: published[key] for key in PREPROCESSING if key in published},
                quick_gelu=quick_gelu if hparams.clip_quick_gelu is None else hparams.clip_quick_gelu,
            )
        if hparams.pretrained and file:
            open_clip.load_checkpoint(model, str(file))
    finally:
        logging.disable(disabled)
    return model
