"""Text classifiers from transformers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor, nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.hub import loading_weights, transformers_model
from asgdro_plugin.models.settings import Network


class TextClassifier(nn.Module):
    """The model's own head for sequence classification, as in WILDS."""

    undecayed = ("bias", "LayerNorm.weight")  # Under AdamW, as in WILDS.

    def __init__(self, input_shape: Sequence[int], n_outputs: int, hparams: Network) -> None:
        super().__init__()
        name = str(Path(hparams.backbone or "").expanduser())
        with loading_weights("text backbone", name):
            self.model = transformers_model(name, pretrained=hparams.pretrained, num_labels=n_outputs)

    @property
    def head(self) -> nn.Module:
        """The first layer after the encoder."""
        for name in ("pre_classifier", "classifier"):
            if isinstance(layer := getattr(self.model, name, None), nn.Module):
                return layer
        raise UserError("Cannot find this text model's classifier to mix features at. Use one such as BERT.")

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self.model(**tokens).logits
        return logits
