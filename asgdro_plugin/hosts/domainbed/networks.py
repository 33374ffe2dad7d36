"""The choice of backbone, and of how much of it trains, for the host's algorithms as well as ours."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import wraps
from types import ModuleType
from typing import Any

from torch import nn

from asgdro_plugin.errors import UserError, warn_once
from asgdro_plugin.hosts.domainbed.hosts_names import read_by_host
from asgdro_plugin.hosts.domainbed.hparams import left_to_us, network_switches
from asgdro_plugin.hosts.domainbed.support import report_mistakes_plainly
from asgdro_plugin.models.encoders.encoder import Loaded
from asgdro_plugin.models.encoders.preprocessing import ResizeInput
from asgdro_plugin.models.encoders.probes import Samples
from asgdro_plugin.models.frozen import same_in_every_job
from asgdro_plugin.models.networks import (
    Featurizer,
    batch_norms,
    frozen_on,
    image_featurizer,
)
from asgdro_plugin.models.options import Backbone, Network

PRETRAINED_SIZE = (224, 224)  # For other sizes the host builds networks with random weights anyway.


def extend(module: ModuleType) -> None:
    report_mistakes_plainly()
    unextended, asked = module.Featurizer, list[Any]()

    def hosts_own(*arguments: Any, **named: Any) -> Any:
        asked.append(arguments)
        try:
            return unextended(*arguments, **named)
        finally:
            asked.pop()

    @wraps(unextended)
    def featurizer(input_shape: Sequence[int], hparams: Any, *more: Any, **named: Any) -> Any:
        _warn_of_names_left_to_the_fork(hparams)
        ours = left_to_us(hparams, *Backbone.names())
        if not ours:
            return hosts_own(input_shape, hparams, *more, **named)
        # A fork may read `pretrained` for its own networks. It means the same for ours.
        shared = {"pretrained": hparams["pretrained"]} if hparams.get("pretrained") is not None else {}
        settings = Network.of(network_switches(hparams) | shared | ours)
        is_ours_to_avoid = "pretrained" in ours and not settings.pretrained
        avoids_download = is_ours_to_avoid and tuple(input_shape[1:]) == PRETRAINED_SIZE
        if avoids_download and not settings.backbone and hparams.get("vit"):
            raise UserError("The host's vit is always pretrained. For random weights, name a backbone.")
        if settings.backbone or avoids_download:
            built = image_featurizer(input_shape, settings)
            hparams["native_encoder"] = settings.native_encoder  # The host saves this dict with the model.
        elif settings.trainable_blocks is None:
            return _resizing(hosts_own(input_shape, hparams, *more, **named), input_shape, settings)
        else:
            without_dropout = deepcopy(hparams)  # Of the same type, since MIRO reads it by attribute.
            without_dropout["resnet_dropout"] = 0.0
            with same_in_every_job():
                network = hosts_own(input_shape, without_dropout, *more, **named)
            _resizing(network, input_shape, settings)
            loaded = Loaded(network, network.n_outputs, Samples.of_images(tuple(input_shape)))
            built = Featurizer(frozen_on(loaded, "DomainBed's network", settings), loaded.width, settings)
        return _as_hosts_resnet(module, built) if "urm_generator_output" in hparams else built

    vars(module)["Featurizer"] = featurizer
    for name in ("ResNet", "URResNet"):
        if isinstance(resnet := vars(module).get(name), type) and resnet.__module__.startswith("domainbed"):
            _warn_if_built_directly(resnet, asked)


def _warn_of_names_left_to_the_fork(hparams: Mapping[str, Any]) -> None:
    for name in sorted(Backbone.names()):
        if hparams.get(name) is not None and name in read_by_host() - read_by_host("networks"):
            warn_once(f"This fork reads {name} itself, though not in its networks. We leave it to the fork.")


def _warn_if_built_directly(resnet: Any, asked: Sequence[Any]) -> None:
    """MIRO and MixStyle pass ``Featurizer`` by, so they would differ from the other runs in silence."""
    hosts_own = resnet.__init__

    @wraps(hosts_own)
    def initialise(self: Any, *arguments: Any, **named: Any) -> None:
        hosts_own(self, *arguments, **named)
        ours = {} if asked else left_to_us(vars(self).get("hparams", {}), *Backbone.names() - {"pretrained"})
        if ours:
            warn_once(f"This algorithm builds its own network, and so ignores {', '.join(sorted(ours))}.")

    resnet.__init__ = initialise


def check_switches_were_obeyed(featurizer: nn.Module, hparams: Mapping[str, Any]) -> None:
    """A fork's own network may lack a switch of DomainBed's, and the run would record it all the same."""
    layers = batch_norms(featurizer)
    if not layers or any(isinstance(part, Featurizer) for part in featurizer.modules()):
        return
    actual = {"freeze_bn": not any(layer.training for layer in layers), "resnet50_augmix": False}
    for name, value in {**actual, "resnet18": False}.items():
        if hparams.get(name, value) != value and name not in read_by_host("networks"):
            raise UserError(
                f"This fork's network ignores {name}, which is {hparams[name]!r}. "
                "Use the fork's own switch, or name a backbone."
            )


def _resizing(network: nn.Module, input_shape: Sequence[int], settings: Network) -> nn.Module:
    if settings.image_size:
        network.register_forward_pre_hook(ResizeInput(settings.seen_shape(input_shape)[-1]))
    return network


def _as_hosts_resnet(module: ModuleType, featurizer: Featurizer) -> Any:
    """URM accepts a featurizer only if its exact type is one of the host's, so ours goes inside one."""
    shell = module.ResNet.__new__(module.ResNet)
    nn.Module.__init__(shell)
    shell.network, shell.n_outputs, shell.hparams = featurizer, featurizer.n_outputs, {"freeze_bn": False}
    shell.dropout, shell.activation = nn.Identity(), nn.Identity()
    return shell
