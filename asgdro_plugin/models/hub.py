"""A model's files: in a local folder, or at one commit of a repository on the Hugging Face Hub.

The libraries are given only folders, so they ask the Hub nothing. What is on this machine is used at once.
"""

import json
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from asgdro_plugin.errors import UserError, first_line, warn_once
from asgdro_plugin.files import write_text

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
CONFIG, OPEN_CLIP_CONFIG = "config.json", "open_clip_config.json"
USUAL_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
OPEN_CLIP_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
SECONDS_TO_WAIT, SECONDS_TO_WAIT_WITH_A_COPY = 10, 2
PINNED = {
    "distilbert/distilbert-base-uncased": "12040accade4e8a0f71eabdb258fecc2e7e948be",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "timm/densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.ram_in1k": "6e2446dfff2a12859ab4c1b2dc5cb3d95fccab8f",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vit_base_patch16_clip_224.openai": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
}
"""The commit that a name without a revision means, for every model that has been a default."""
_CONFIGS = (CONFIG, OPEN_CLIP_CONFIG, "tokenizer_config.json")
_COMMIT = re.compile(r"[0-9a-f]{40}")


def looks_like_path(name: str) -> bool:
    is_windows_path = "\\" in name or bool(PureWindowsPath(name).drive)
    return is_windows_path or name.startswith((".", "/", "~", "local-dir:")) or name.endswith(WEIGHT_SUFFIXES)


def local_path(name: str) -> Path | None:
    """Where the name is that of a file or folder that exists."""
    path = Path(name).expanduser()
    return path if os.path.exists(path) else None  # noqa: PTH110  It raises nothing for an overlong name.


def split_revision(name: str) -> tuple[str, str | None]:
    """The two parts of ``NAME@REVISION``. A path has no revision."""
    if "@" not in name or looks_like_path(name) or local_path(name):
        return name, None
    model, _, revision = name.partition("@")
    return model, revision or None


def pinned(name: str, *, may_be_timms: bool) -> str:
    """``NAME@COMMIT`` for a model on the Hub, and otherwise the name. Loading it will name any fault."""
    model, revision = split_revision(name)
    repository = _repository_in(model)
    if looks_like_path(name) or local_path(name) or " " in name:
        return name
    if may_be_timms and "/" not in repository.removeprefix("timm/"):
        if "." not in repository and not _has_capitals(repository):  # Only timm knows which tag it means.
            return name
        repository = "timm/" + repository.removeprefix("timm/")
    with suppress(UserError):
        return f"{model}@{_commit_of(repository, revision, downloads=True)}"
    return name


def _has_capitals(name: str) -> bool:
    """timm's own names have none. Those of open_clip's repositories, which share its account, do."""
    return name != name.lower()


def _repository_in(name: str) -> str:
    return name.removeprefix("hf-hub:").removeprefix("hf_hub:").removesuffix("/")


@dataclass(frozen=True)
class Repository:
    """A folder of a model's files. For a commit on the Hub, ``fetch`` fills it."""

    name: str
    folder: Path
    commit: str | None = None
    downloads: bool = False

    @classmethod
    def named(cls, name: str, *, downloads: bool = True) -> "Repository":
        if (path := local_path(name)) and path.is_dir():
            return cls(name, path)
        model, revision = split_revision(name)
        if looks_like_path(model) or model.strip("/").count("/") > 1:
            raise UserError(f"The backbone {name!r} looks like a path, but nothing is there. Check the path.")
        from huggingface_hub import constants

        repository = _repository_in(model)
        commit = _commit_of(repository, revision, downloads=downloads)
        stored = Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
        return cls(repository, stored / "snapshots" / commit, commit, downloads)

    @cached_property
    def files(self) -> Sequence[str]:
        """Their names, with those that are not fetched yet."""
        found = [*self.folder.glob("[!.]*"), *self.folder.glob("[!.]*/[!.]*")]
        here = [path.relative_to(self.folder).as_posix() for path in sorted(found) if path.is_file()]
        if not (self.commit and self.downloads):
            return here
        return _files_on_hub(self.name, self.commit, has_copy=bool(here)) or here

    def fetch(self, *patterns: str) -> list[Path]:
        """The files that match, downloaded where they must be."""
        depths = {pattern: pattern.count("/") for pattern in patterns}
        titles = [
            t for t in self.files if any(fnmatchcase(t, p) and t.count("/") == depths[p] for p in patterns)
        ]
        for title in titles:
            if not (self.folder / title).exists():
                _info(self.name, self.commit)  # A download would wait, and try again and again.
                _download(self.name, title, self.commit)
        return [self.folder / title for title in titles]

    def read(self, title: str) -> Any:
        """The content of a JSON file, or None if there is no such file."""
        return next((json.loads(file.read_bytes()) for file in self.fetch(title)), None)

    def config(self, title: str = CONFIG) -> dict[str, Any]:
        config: dict[str, Any] | None = self.read(title)
        if config is None:
            raise self._lacks(title)
        return config

    def weights(self, choices: Sequence[str] = USUAL_WEIGHTS) -> Path:
        """The first of the files that there is. Weights in several shards go by their index."""
        for title in choices:
            stem, _, suffix = title.rpartition(".")
            if found := self.fetch(title):
                return found[0]
            if found := self.fetch(f"{title}.index.json"):
                self.fetch(f"{stem}-*.{suffix}")
                return found[0]
        raise self._lacks(" or ".join(choices))

    def _lacks(self, what: str) -> UserError:
        if self.commit and not self.downloads:
            return _not_downloaded(self.name)
        if self.commit:
            _files_on_hub.cache_clear()
            _info(self.name, self.commit)  # The cause may be that only a partial copy is in reach.
        return UserError(f"The backbone {self.name!r} has no {what}. Choose a model that has.")


@contextmanager
def loading(setting: str, name: str) -> Iterator[None]:
    """Each library has its own errors for files that are damaged or do not fit, so any failure counts."""
    try:
        yield
    except (UserError, ModuleNotFoundError):
        raise
    except Exception as error:
        details = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise UserError(
            f"Cannot load the {setting} {name!r} ({details}). Check that its files are whole and that its "
            "weights fit its configuration, or choose another."
        ) from error


def _commit_of(repository: str, revision: str | None, *, downloads: bool) -> str:
    revision = revision or PINNED.get(repository, "main")
    if _COMMIT.fullmatch(revision):
        return revision
    from huggingface_hub import try_to_load_from_cache

    for title in (*_CONFIGS, *USUAL_WEIGHTS, *OPEN_CLIP_WEIGHTS):
        with suppress(ValueError):  # The Hub will say what is wrong with the name.
            if isinstance(file := try_to_load_from_cache(repository, title, revision=revision), str):
                return Path(file).parent.name
    if not downloads:
        raise _not_downloaded(repository)
    info = _info(repository, revision)
    titles = {file.rfilename for file in info.siblings}
    # A download notes in the Hub's cache which commit the revision stands for.
    small = next((title for title in _CONFIGS if title in titles), None)
    return _download(repository, small, revision).parent.name if small else str(info.sha)


@cache
def _files_on_hub(repository: str, commit: str, *, has_copy: bool) -> list[str] | None:
    """A commit's files never change, so the Hub is asked once. None if only a local copy is in reach."""
    from huggingface_hub import constants

    kept = Path(constants.HF_ASSETS_CACHE, "asgdro_plugin", f"{repository.replace('/', '--')}@{commit}.json")
    with suppress(OSError, ValueError):
        return list(json.loads(kept.read_bytes()))
    try:
        info = _info(repository, commit, SECONDS_TO_WAIT_WITH_A_COPY if has_copy else SECONDS_TO_WAIT)
    except UserError:
        if not has_copy:
            raise
        warn_once(f"The Hub is out of reach, so this machine's copy of {repository} is taken to be whole.")
        return None
    titles = [file.rfilename for file in info.siblings]
    with suppress(OSError, UserError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_text(kept, json.dumps(titles))
    return titles


def _info(repository: str, revision: str | None, seconds: float = SECONDS_TO_WAIT) -> Any:
    from huggingface_hub import HfApi

    with _asking_the_hub(repository):
        return HfApi().model_info(repository, revision=revision, timeout=seconds)


def _download(repository: str, title: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    with _asking_the_hub(repository):
        return Path(hf_hub_download(repository, title, revision=revision))


@contextmanager
def _asking_the_hub(repository: str) -> Iterator[None]:
    hub_log = logging.getLogger("huggingface_hub")
    level = hub_log.level
    hub_log.setLevel(logging.ERROR)  # It would report every retry.
    try:
        yield
    except Exception as error:  # Its errors for a connection share no base class with the others.
        raise UserError(
            f"Cannot download {repository!r}. {_cause_of(error)} Or download it elsewhere, and give the "
            'local path. For random weights, set "pretrained": false.'
        ) from error
    finally:
        hub_log.setLevel(level)


def _cause_of(error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    if isinstance(error, GatedRepoError):
        return "It is gated: accept its terms on its page of the Hub, and set HF_TOKEN."
    if isinstance(error, RevisionNotFoundError):
        return "It has no such revision. Correct what follows the @."
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
        return (
            "The Hub has no such model or revision for you. Check the name, or set HF_TOKEN if it is private."
        )
    if isinstance(error, ValueError):
        return f"That is no name of a model ({first_line(error)}). Correct it."
    return f"The Hub is out of reach ({first_line(error)}), and no whole copy is here. Check the connection."


def _not_downloaded(repository: str) -> UserError:
    return UserError(
        f"With pretrained false nothing is downloaded, but the architecture of {repository!r} is not on this "
        "machine. Give a timm name, or a local folder that holds the model's config.json."
    )
