"""``Tokenizer``: how texts become an encoder's tokens. Describing one loads nothing."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.hub import CONFIG, Repository, loading, local_path, pinned
from asgdro_plugin.models.transformers_files import quiet_transformers, refuse_code

if TYPE_CHECKING:
    from torch import Tensor

FILES = (
    CONFIG,
    "tokenizer*",
    "*vocab*",
    "merges.txt",
    "*tokens*.json",
    "*.model",
    "*.spm",
    "*.codes",
    "*.tiktoken",
)
SENTENCE_SETTINGS, SENTENCE_PROMPTS = "sentence_bert_config.json", "config_sentence_transformers.json"
E5 = re.compile(r"(^|/|--)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?(/snapshots/\w+|@.*)?/?$")
E5_PROMPT = "query: "
"""Their makers give this prompt for features in the model card, and in no file that a program can read."""


class Frame(NamedTuple):
    """The most tokens that an encoder takes at once, and how many of them stand before and after a text."""

    length: int
    opening: int
    closing: int


@dataclass(frozen=True)
class Tokenizer:
    name: str
    backbone: str | None
    """The model whose own prompt, letter case and length apply, if any."""
    longest: int
    downloads: bool
    cuts: bool
    """False where the encoder reads a long text in parts."""

    def batch(self, texts: Sequence[str]) -> dict[str, "Tensor"]:
        """Padded on the right, so that no token's place depends on the batch."""
        import torch

        length = self.frame.length if self.cuts else None
        options = {"padding": True, "return_attention_mask": True, "verbose": False}
        encoded = self.loaded(list(texts), truncation=self.cuts, max_length=length, **options)
        columns = {name: torch.from_numpy(np.array(rows, np.int64)) for name, rows in encoded.items()}
        # Empty texts may have no token at all, and a model needs one place, though it is masked.
        return {
            name: part if part.shape[1] else part.new_zeros(len(part), 1) for name, part in columns.items()
        }

    def whole_ids(self, texts: Sequence[str]) -> list[list[int]]:
        ids: list[list[int]] = self.loaded(list(texts), verbose=False)["input_ids"]
        return ids

    @cached_property
    def loaded(self) -> Any:
        with loading("tokenizer", self.name), quiet_transformers() as transformers:
            repository = Repository.named(self.name, downloads=self.downloads)
            repository.fetch(*FILES)
            if self.backbone:
                refuse_code(repository, "tokenizer_config.json")
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                repository.folder, trust_remote_code=False, padding_side="right"
            )
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Every word would be "unknown".
            raise UserError(
                f"The text backbone {self.name!r} has no vocabulary. Save its tokenizer beside it."
            )
        if tokenizer.pad_token is None:  # Padding is masked, so any token will do.
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(tokenizer.eos_token_id or 0)
        self._add_prompt_and_case(tokenizer)
        return tokenizer

    def _add_prompt_and_case(self, tokenizer: Any) -> None:
        """To the tokenizer itself, so that an exported one has them too."""
        from tokenizers import normalizers

        steps: list[Any] = [normalizers.Prepend(self.prompt)] if self.prompt else []
        if self._stated(SENTENCE_SETTINGS).get("do_lower_case"):
            steps.append(normalizers.Lowercase())
        if steps and not tokenizer.is_fast:
            raise UserError(f"{self.backbone} changes its texts, which needs a tokenizer.json. Add one.")
        if steps:
            backend = tokenizer.backend_tokenizer
            backend.normalizer = normalizers.Sequence(
                steps + [backend.normalizer] * (backend.normalizer is not None)
            )

    @cached_property
    def prompt(self) -> str:
        return prompt_of(self._backbone) if self._backbone else ""

    @cached_property
    def frame(self) -> Frame:
        limits = [self.longest, self.loaded.model_max_length]
        if not self.cuts:  # The length that it was trained on is worth more windows, but no lost text.
            limits.append(self._stated(SENTENCE_SETTINGS).get("max_seq_length"))
        limits.append(self._stated(CONFIG).get("max_position_embeddings"))
        one, two = (self.loaded(text, return_special_tokens_mask=True) for text in ("a", "a a"))
        closing = one["special_tokens_mask"][::-1].index(0) if 0 in one["special_tokens_mask"] else 0
        for_a_word = len(two["input_ids"]) - len(one["input_ids"])
        return Frame(min(filter(None, limits)), len(one["input_ids"]) - for_a_word - closing, closing)

    @cached_property
    def recipe(self) -> str:
        """Equal for two that give the same tokens, wherever their files lie."""
        places = [_identity_of(name) for name in (self.name, self.backbone) if name]
        is_e5 = _is_e5(self.backbone or "")
        return repr([places, is_e5, self.longest, self.cuts, version("transformers")])

    @cached_property
    def _backbone(self) -> Repository | None:
        return Repository.named(self.backbone, downloads=self.downloads) if self.backbone else None

    def _stated(self, title: str) -> dict[str, Any]:
        return (self._backbone.read(title) if self._backbone else None) or {}


def prompt_of(repository: Repository) -> str:
    """What a model's makers put before every text."""
    stated = repository.read(SENTENCE_PROMPTS) or {}
    if name := stated.get("default_prompt_name"):
        return str(stated["prompts"][name])
    return E5_PROMPT if _is_e5(repository.name) else ""


def _is_e5(name: str) -> bool:
    return bool(E5.search(name.replace("\\", "/")))


def _identity_of(name: str) -> str:
    if not local_path(name):
        return pinned(name, may_be_timms=False)
    files = Repository.named(name).fetch(*FILES, SENTENCE_SETTINGS, SENTENCE_PROMPTS)
    return hashlib.sha256(b"".join(file.name.encode() + file.read_bytes() for file in files)).hexdigest()
