"""Texts, tokenised when drawn and padded to the longest in their batch."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.hub import import_transformers, loading_weights


class Texts:
    def __init__(self, texts: Sequence[Any], hparams: Hparams) -> None:
        self._texts, self._hparams = texts, hparams

    @cached_property
    def _tokenizer(self) -> Any:
        """Loaded on first use, since counting examples needs none."""
        name = str(Path(self._hparams.backbone or "").expanduser())
        with loading_weights("text backbone", name):
            tokenizers = import_transformers().AutoTokenizer
            tokenizer = tokenizers.from_pretrained(name, local_files_only=not self._hparams.pretrained)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Every word would be "unknown".
            raise UserError(f"The text backbone {name!r} has no vocabulary. Save its tokenizer beside it.")
        if tokenizer.pad_token is None:
            raise UserError(f"The text backbone {name!r} has no padding token. Use an encoder such as BERT.")
        return tokenizer

    def load(self, rows: Rows) -> dict[str, Tensor]:
        # pandas reads an empty comment as NaN.
        return self.encode([text if isinstance(text := self._texts[row], str) else "" for row in rows])

    def encode(self, texts: Sequence[Any]) -> dict[str, Tensor]:
        longest = min(self._hparams.max_token_length, self._tokenizer.model_max_length)
        return dict(
            self._tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        )
