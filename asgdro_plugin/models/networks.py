"""A featurizer and a classifier, shaped like DomainBed's so that either runner can use them."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from asgdro_plugin.errors import UserError, first_line
from asgdro_plugin.models.backbones import backbone_name, image_backbone
from asgdro_plugin.models.frozen import PartlyFrozen, same_in_every_job
from asgdro_plugin.models.options import Network
from asgdro_plugin.models.preprocessing import BackbonePreprocessing, ResizeInput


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


def image_featurizer(input_shape: Sequence[int], hparams: Network) -> Featurizer:
    shape, name = seen_shape(input_shape, hparams), backbone_name(hparams)
    with nullcontext() if hparams.trainable_blocks is None else same_in_every_job():
        backbone = image_backbone(name, shape, pretrained=hparams.pretrained)
    own = None
    if hparams.backbone_preprocessing:
        own = BackbonePreprocessing.of(backbone, shape, pretrained=hparams.pretrained)
        backbone.register_forward_pre_hook(own)
    if hparams.image_size:
        backbone.register_forward_pre_hook(ResizeInput(hparams.image_size), prepend=True)
    try:
        with torch.no_grad():
            n_outputs = backbone.eval()(torch.zeros(1, *shape)).shape[1]
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"The backbone {name!r} cannot take images of shape {shape} ({first_line(error)}). "
            "Change image_size, or choose another backbone."
        ) from error
    if hparams.trainable_blocks is not None:
        backbone = frozen_for_images(backbone, name, hparams.trainable_blocks, shape)
    featurizer = Featurizer(backbone, n_outputs, hparams)
    if own:
        own.store_in(featurizer, is_frozen=hparams.trainable_blocks is not None)
    return featurizer


def frozen_for_images(backbone: nn.Module, name: str, blocks: int, shape: Sequence[int]) -> PartlyFrozen:
    images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    return PartlyFrozen(backbone, name, blocks, images[:2], images[2:])


def seen_shape(input_shape: Sequence[int], hparams: Network) -> tuple[int, ...]:
    """The shape of an image once ``image_size`` is applied."""
    if len(input_shape) != 3:
        raise UserError(
            f"backbone and image_size are for images, but the inputs have shape {tuple(input_shape)}. "
            "Remove them from the hyperparameters."
        )
    channels, height, width = input_shape
    return (channels, hparams.image_size or height, hparams.image_size or width)


def image_classifier(input_shape: Sequence[int], n_outputs: int, hparams: Network) -> nn.Sequential:
    return with_head(image_featurizer(input_shape, hparams), n_outputs, hparams)


def with_head(featurizer: Featurizer, n_outputs: int, hparams: Network) -> nn.Sequential:
    width = featurizer.n_outputs
    if not hparams.nonlinear_classifier:
        return nn.Sequential(featurizer, nn.Linear(width, n_outputs))
    hidden = [nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, width // 4), nn.ReLU()]
    return nn.Sequential(featurizer, nn.Sequential(*hidden, nn.Linear(width // 4, n_outputs)))
