"""Text classifiers from transformers."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.frozen import PartlyFrozen, same_in_every_job
from asgdro_plugin.models.hub import loading_weights, name_or_folder, transformers_model
from asgdro_plugin.models.networks import Featurizer, with_head
from asgdro_plugin.models.options import Network


class TextClassifier(nn.Module):
    """The model's own head for sequence classification, as in WILDS."""

    undecayed = ("bias", "LayerNorm.weight")  # Under AdamW, as in WILDS.

    def __init__(self, n_outputs: int, hparams: Network) -> None:
        super().__init__()
        name = name_or_folder(hparams.backbone)
        with loading_weights("text backbone", name):
            self.model = transformers_model(name, pretrained=hparams.pretrained, num_labels=n_outputs)

    def head(self) -> nn.Module:
        """The first layer after the encoder."""
        for name in ("pre_classifier", "classifier"):
            if isinstance(layer := getattr(self.model, name, None), nn.Module):
                return layer
        raise UserError("Cannot find this text model's classifier to mix features at. Use one such as BERT.")

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self.model(**tokens).logits
        return logits


class MeanOfTokens(nn.Module):
    """An encoder that does not train has no better summary in its first token."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        if hasattr(model, "pooler"):
            vars(model)["_modules"]["pooler"] = None

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        hidden: Tensor = self.model(**tokens).last_hidden_state
        shares = tokens["attention_mask"][..., None].to(hidden)
        return (hidden * shares).sum(1) / shares.sum(1).clamp(min=1)


def text_classifier(input_shape: Sequence[int], n_outputs: int, hparams: Network) -> nn.Module:
    if hparams.trainable_blocks is None:
        return TextClassifier(n_outputs, hparams)
    name = name_or_folder(hparams.backbone)
    with loading_weights("text backbone", name), same_in_every_job():
        model = transformers_model(name, pretrained=hparams.pretrained)
        ids = torch.randint(model.config.vocab_size, (2, 2, 3))
    probe, carrier = ({"input_ids": each, "attention_mask": torch.ones_like(each)} for each in ids)
    encoder = PartlyFrozen(MeanOfTokens(model), name, hparams.trainable_blocks, probe, carrier)
    return with_head(Featurizer(encoder, model.config.hidden_size, hparams), n_outputs, hparams)
