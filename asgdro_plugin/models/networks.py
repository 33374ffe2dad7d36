"""A featurizer and a classifier, shaped like DomainBed's so that either runner can use them."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from asgdro_plugin.errors import UserError
from asgdro_plugin.models.encoders.encoder import Encoder, Loaded
from asgdro_plugin.models.encoders.preprocessing import BackbonePreprocessing
from asgdro_plugin.models.frozen import PartlyFrozen, WhollyFrozen, identity_of
from asgdro_plugin.models.options import Network


class Featurizer(nn.Module):
    def __init__(self, backbone: nn.Module, n_outputs: int, hparams: Network) -> None:
        super().__init__()
        self.network = backbone
        self.n_outputs = n_outputs
        self.dropout = nn.Dropout(hparams.resnet_dropout)
        self._freezes_batch_norm = hparams.freeze_bn
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        features: Tensor = self.dropout(self.network(inputs))
        return features

    def train(self, mode: bool = True) -> "Featurizer":
        super().train(mode)
        if self._freezes_batch_norm:
            for layer in batch_norms(self):
                layer.eval()
        return self


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


def featurizer_on(encoder: Encoder, hparams: Network) -> Featurizer:
    loaded = encoder.load()
    backbone = loaded.module
    if hparams.trainable_blocks is not None:
        backbone = frozen_on(loaded, encoder.name, hparams)
    return featurizer_of(backbone, loaded.width, loaded.preprocessing, hparams)


def featurizer_of(
    backbone: nn.Module, width: int, preprocessing: BackbonePreprocessing | None, hparams: Network
) -> Featurizer:
    featurizer = Featurizer(backbone, width, hparams)
    if preprocessing:
        preprocessing.store_in(featurizer, is_frozen=hparams.trainable_blocks is not None)
    return featurizer


def frozen_on(loaded: Loaded, name: str, hparams: Network) -> WhollyFrozen:
    model, precision = loaded.module, hparams.feature_precision
    if any(isinstance(layer, nn.DataParallel) and layer.device_ids for layer in model.modules()):
        raise UserError(f"{name} cannot be frozen inside DataParallel. Remove that, or trainable_blocks.")
    model.eval()  # On its own line, since DomainBed's networks return None from it.
    if not hparams.trainable_blocks:
        return WhollyFrozen(model.requires_grad_(False), identity_of(model, loaded.reading), name, precision)
    probe, _, carrier = loaded.samples
    return PartlyFrozen(model, name, precision, hparams.trainable_blocks, probe, carrier, loaded.reading)


def image_featurizer(input_shape: Sequence[int], hparams: Network) -> Featurizer:
    return featurizer_on(Encoder.of(hparams, input_shape), hparams)


def with_head(featurizer: Featurizer, n_outputs: int, hparams: Network) -> nn.Sequential:
    width = featurizer.n_outputs
    if not hparams.nonlinear_classifier:
        return nn.Sequential(featurizer, nn.Linear(width, n_outputs))
    hidden = [nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width // 4), nn.ReLU()]
    return nn.Sequential(featurizer, nn.Sequential(*hidden, nn.Linear(width // 4, n_outputs)))
