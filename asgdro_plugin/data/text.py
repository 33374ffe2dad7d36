"""Texts, tokenised when drawn and padded to the longest in their batch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from asgdro_plugin.data.grouped import Rows
from asgdro_plugin.errors import UserError
from asgdro_plugin.hparams import Hparams
from asgdro_plugin.hub import import_transformers, loading_weights


class Texts:
    def __init__(self, texts: Sequence[Any], hparams: Hparams) -> None:
        name = str(Path(hparams.backbone).expanduser()) if hparams.backbone else ""
        with loading_weights("text backbone", name):
            tokenizers = import_transformers().AutoTokenizer
            self._tokenizer = tokenizers.from_pretrained(name, local_files_only=not hparams.pretrained)
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):  # Every word would be "unknown".
            raise UserError(f"The text backbone {name!r} has no vocabulary. Save its tokenizer beside it.")
        if self._tokenizer.pad_token is None:
            raise UserError(f"The text backbone {name!r} has no padding token. Use an encoder such as BERT.")
        self._texts = texts
        self._max_length = min(hparams.max_token_length, self._tokenizer.model_max_length)

    def load(self, rows: Rows) -> dict[str, Tensor]:
        # pandas reads an empty comment as NaN.
        texts = [text if isinstance(text := self._texts[row], str) else "" for row in rows]
        options = {
            "padding": True,
            "truncation": True,
            "max_length": self._max_length,
            "return_tensors": "pt",
        }
        return dict(self._tokenizer(texts, **options))
