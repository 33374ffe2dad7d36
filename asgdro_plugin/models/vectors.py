"""The models for vectors."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn

from asgdro_plugin.errors import UserError, match_name
from asgdro_plugin.models.networks import Featurizer, with_head
from asgdro_plugin.models.options import Network


def vector_classifier(input_shape: Sequence[int], n_outputs: int, hparams: Network) -> nn.Module:
    name = match_name("backbone for vectors", hparams.backbone or "mlp", ("linear", "mlp"))
    if hparams.trainable_blocks is not None or hparams.image_size:
        raise UserError(
            'Vectors have no size or frozen part. Remove those; "backbone": "linear" is a head alone.'
        )
    widths = [input_shape[0], *[hparams.hidden_width] * hparams.hidden_layers * (name == "mlp")]
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return with_head(Featurizer(nn.Sequential(*layers), widths[-1], hparams), n_outputs, hparams)
