"""Texts, tokenised when drawn and padded to the longest in their batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from asgdro_plugin.config.distributions import Space, fixed
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.data.copies import FileDigests, Keys, keys_of
from asgdro_plugin.data.fingerprint import digest
from asgdro_plugin.data.grouped import Inputs, Rows, Source, Sources, Task
from asgdro_plugin.data.inputs.head_defaults import on_encoder, rate_near
from asgdro_plugin.data.inputs.kind import InputKind
from asgdro_plugin.data.schema import Schema
from asgdro_plugin.data.summary import DataSummary
from asgdro_plugin.errors import UserError, composed
from asgdro_plugin.models.hub import USER_MODULE, import_transformers, loading_weights, name_or_folder

TEXT, TOKENISED_PAIRS = "text", "text_pairs"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Texts(InputKind):
    max_token_length: int = hparam(512, "Longer texts are cut", ge=3)
    tokenizer_name: str | None = hparam(
        None, "The tokenizer, where it is not the backbone's", is_tuned=False, may_be_path=True
    )

    name = "texts"
    column, flag = "text", "text_column"
    preprocessings = (TEXT, TOKENISED_PAIRS)
    network = "asgdro_plugin.models.text:text_classifier"
    table_defaults = {
        **fixed(backbone="distilbert/distilbert-base-uncased", max_token_length=256, optimizer="adamw"),
        **fixed(weight_decay=0.01, scheduler="linear", max_grad_norm=1.0, batch_size=16, epochs=3),
    }
    table_min_steps = 100

    @classmethod
    def steered_defaults(cls, steering: Mapping[str, Any]) -> Space:
        whole = (
            fixed(backbone=ENCODER) | rate_near(3e-5) if steering.get("pretrained", True) else rate_near(3e-4)
        )
        return on_encoder(ENCODER, steering) or whole

    @cached_property
    def tokenizer(self) -> Any:
        """Loaded on first use, since counting examples needs none."""
        name = name_or_folder(self.tokenizer_name or self.backbone)
        if name.startswith(USER_MODULE):
            raise UserError("Your module needs its tokenizer. Set the hyperparameter tokenizer_name.")
        with loading_weights("text backbone", name):
            tokenizers = import_transformers().AutoTokenizer
            tokenizer = tokenizers.from_pretrained(name, local_files_only=not self.pretrained)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Every word would be "unknown".
            raise UserError(f"The text backbone {name!r} has no vocabulary. Save its tokenizer beside it.")
        if tokenizer.pad_token is None:
            raise UserError(f"The text backbone {name!r} has no padding token. Use an encoder such as BERT.")
        return tokenizer

    def sources(self, examples: Sequence[Any]) -> Sources:
        source = _Tokens(examples, self)
        return Sources(source, source, (), TEXT)

    def keys(self, inputs: Sequence[str], file_digests: FileDigests | None) -> Keys:
        """Spacing and letter case make no other text, and many tokenizers do not see them."""
        plain = (" ".join(composed(text).casefold().split()) for text in inputs)
        return keys_of(digest(text.encode(errors="replace")) for text in plain)

    def table_sources(self, summary: DataSummary, stored: Schema | None) -> Sources:
        return self.sources(summary.inputs)

    def for_prediction(self, examples: Sequence[Any], task: Task) -> Source:
        if task.preprocessing == TOKENISED_PAIRS:
            raise UserError("This run's inputs are no single texts. Use asgdro_plugin.load_run on tensors.")
        if not examples or not all(isinstance(text, str) for text in examples):
            raise UserError("Pass one or more texts.")
        return _Tokens(examples, self)

    def listed_in(self, path: Path) -> list[str]:
        raise UserError(f"This run classifies text, and {path} is no table. Give one with a column of texts.")

    def warnings(self, summary: DataSummary) -> Iterator[str]:
        return summary.shared_by_splits("Texts", summary.inputs, lambda row: repr(summary.inputs[row][:40]))


@dataclass(frozen=True)
class _Tokens:
    texts: Sequence[Any]
    kind: Texts

    def load(self, rows: Rows) -> Inputs:
        # pandas reads an empty comment as NaN.
        texts = [text if isinstance(text := self.texts[row], str) else "" for row in rows]
        tokenizer = self.kind.tokenizer
        longest = min(self.kind.max_token_length, tokenizer.model_max_length)
        return dict(tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"))
