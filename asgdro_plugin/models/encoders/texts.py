"""Text encoders from transformers: for features, or with the model's own head."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.encoders.request import Built, Request
from asgdro_plugin.models.encoders.sentences import Pooling, stated_pooling
from asgdro_plugin.models.hub import Repository
from asgdro_plugin.models.transformers_files import config_of, model_of, quiet_transformers, refuse_code

IDS, MASK = "input_ids", "attention_mask"
Tokens = Mapping[str, Tensor]


def text_encoder(request: Request) -> Built:
    repository = _repository(request)
    model, unfilled = model_of(repository, config_of(repository), has_weights=request.has_weights)
    if hasattr(model, "vision_model") and hasattr(model, "get_text_features"):
        return Built(TextTower(model), repository, unfilled)
    if not request.is_native:
        return Built(PooledText(model, Pooling()), repository, unfilled)
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    return Built(
        PooledText(model, stated_pooling(repository, has_weights=request.has_weights)), repository, unfilled
    )


def text_classifier(request: Request, n_outputs: int) -> Built | None:
    """None for a model that has no head for classes."""
    repository = _repository(request)
    config = config_of(repository, num_labels=n_outputs)
    with quiet_transformers() as transformers:
        if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            return None
    model, unfilled = model_of(repository, config, has_weights=request.has_weights, classifies=True)
    body = f"{model.base_model_prefix}."
    # The head and its pooler may be new, since they train.
    of_body = {
        name: each for name, each in unfilled.items() if name.startswith(body) and ".pooler." not in name
    }
    return Built(TextClassifier(model), repository, of_body)


def _repository(request: Request) -> Repository:
    repository = request.repository()
    if request.is_native:
        refuse_code(repository)
    return repository


class TextClassifier(nn.Module):
    """The model's own head for sequence classification, as in WILDS."""

    undecayed = ("bias", "LayerNorm.weight")  # Under AdamW, as in WILDS.

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # A decoder finds a text's end by this id, and ignores the mask there.
        self._marks_padding = model.config.pad_token_id is None or hasattr(model, "score")
        if model.config.pad_token_id is None:
            model.config.pad_token_id = model.get_input_embeddings().num_embeddings - 1

    def head(self) -> nn.Module:
        """The first layer after the encoder."""
        for name in ("pre_classifier", "classifier"):
            if isinstance(layer := getattr(self.model, name, None), nn.Module):
                return layer
        raise UserError("Cannot find this text model's classifier to mix features at. Use one such as BERT.")

    def forward(self, tokens: Tokens) -> Tensor:
        if self._marks_padding:
            tokens = {
                **tokens,
                IDS: tokens[IDS].masked_fill(tokens[MASK] == 0, self.model.config.pad_token_id),
            }
        if self.model.config.is_encoder_decoder:  # Its head refuses a text that spells out the end token.
            is_end = tokens[IDS] == self.model.config.eos_token_id
            is_early = is_end & (is_end.cumsum(1) < is_end.sum(1, keepdim=True))
            tokens = {**tokens, IDS: tokens[IDS].masked_fill(is_early, self.model.config.pad_token_id)}
        logits: Tensor = self.model(**tokens).logits
        return logits


class PooledText(nn.Module):
    """A model that gives a vector for each token, reduced to one for each text."""

    def __init__(self, model: nn.Module, pooling: Pooling) -> None:
        super().__init__()
        self.model = model
        if hasattr(model, "pooler"):
            vars(model)["_modules"]["pooler"] = None
        self.pooling = pooling

    def forward(self, tokens: Tokens) -> Tensor:
        pooled: Tensor = self.pooling(self.model(**tokens).last_hidden_state, tokens[MASK])
        return pooled


class TextTower(nn.Module):
    """The text half of a model such as CLIP."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        model.vision_model = model.visual_projection = None

    def forward(self, tokens: Tokens) -> Tensor:
        ids, mask, config = tokens[IDS], tokens[MASK], self.model.config
        if config.model_type.startswith("siglip"):  # It reads the last place of an unmasked, full length.
            pad, length = config.text_config.pad_token_id, config.text_config.max_position_embeddings
            output = self.model.get_text_features(
                F.pad(ids.masked_fill(mask == 0, pad), (0, length - ids.shape[1]), value=pad)
            )
        else:
            output = self.model.get_text_features(ids, mask)
        features: Tensor = output if torch.is_tensor(output) else output.pooler_output
        return features
