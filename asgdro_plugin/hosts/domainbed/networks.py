"""The choice of backbone, and of how much of it trains, for the host's algorithms as well as ours."""

from collections.abc import Mapping, Sequence
from functools import wraps
from types import ModuleType
from typing import Any

from torch import nn

from asgdro_plugin.errors import UserError
from asgdro_plugin.hosts.domainbed.support import left_to_us, report_mistakes_plainly
from asgdro_plugin.hub import Backbone
from asgdro_plugin.models.frozen import same_in_every_job
from asgdro_plugin.models.networks import Featurizer, frozen_for_images, image_featurizer, seen_shape
from asgdro_plugin.models.preprocessing import ResizeInput
from asgdro_plugin.models.settings import Network

PRETRAINED_SIZE = (224, 224)  # For other sizes the host builds networks with random weights anyway.


def extend(module: ModuleType) -> None:
    report_mistakes_plainly()
    hosts_own = module.Featurizer

    @wraps(hosts_own)
    def featurizer(input_shape: Sequence[int], hparams: Mapping[str, Any], *more: Any, **named: Any) -> Any:
        ours = left_to_us(module, hparams, *Backbone.names())
        if not ours:
            return hosts_own(input_shape, hparams, *more, **named)
        switches = {name: hparams[name] for name in Network.names() - Backbone.names() if name in hparams}
        settings = Network.of(switches | ours)
        avoids_download = not settings.pretrained and tuple(input_shape[1:]) == PRETRAINED_SIZE
        if avoids_download and not settings.backbone and hparams.get("vit"):
            raise UserError("The host's vit is always pretrained. For random weights, name a backbone.")
        if settings.backbone or avoids_download:
            built = image_featurizer(input_shape, settings)
        elif settings.trainable_blocks is None:
            return _resizing(hosts_own(input_shape, hparams, *more, **named), input_shape, settings)
        else:
            with same_in_every_job():
                network = hosts_own(input_shape, {**hparams, "resnet_dropout": 0.0}, *more, **named)
            _resizing(network, input_shape, settings)
            frozen = frozen_for_images(network, "DomainBed's network", settings.trainable_blocks, input_shape)
            built = Featurizer(frozen, network.n_outputs, settings)
        return _as_hosts_resnet(module, built) if "urm_generator_output" in hparams else built

    vars(module)["Featurizer"] = featurizer


def _resizing(network: nn.Module, input_shape: Sequence[int], settings: Network) -> nn.Module:
    if settings.image_size:
        network.register_forward_pre_hook(ResizeInput(seen_shape(input_shape, settings)[-1]))
    return network


def _as_hosts_resnet(module: ModuleType, featurizer: Featurizer) -> Any:
    """URM accepts a featurizer only if its exact type is one of the host's, so ours goes inside one."""
    shell = module.ResNet.__new__(module.ResNet)
    nn.Module.__init__(shell)
    shell.network, shell.n_outputs, shell.hparams = featurizer, featurizer.n_outputs, {"freeze_bn": False}
    shell.dropout, shell.activation = nn.Identity(), nn.Identity()
    return shell
