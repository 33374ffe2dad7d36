"""The hyperparameters of the networks. They need no torch, so a plan can check them."""

from typing import Literal

from pydantic import PositiveInt

from asgdro_plugin.config.distributions import one_of
from asgdro_plugin.config.fields import hparam
from asgdro_plugin.models.hub import Backbone, Pretrained


class Network(Backbone):
    freeze_bn: bool = hparam(False, "Keeps batch norm's statistics fixed")
    resnet_dropout: float = hparam(0.0, "Dropout on the features", ge=0, lt=1, known_as=["dropout"])
    nonlinear_classifier: bool = hparam(False, "A three-layer head")
    hidden_layers: PositiveInt = hparam(2, "The hidden layers of `mlp`", only_if=("backbone", ["mlp"]))
    hidden_width: PositiveInt = hparam(128, "Their width", only_if=("backbone", ["mlp"]))
    resnet50_augmix: bool = hparam(True, "DomainBed's switch for AugMix", only_if=("backbone", [None]))
    resnet18: bool = hparam(False, "DomainBed's switch for a ResNet-18", only_if=("backbone", [None]))


OF_OUR_NETWORKS = Network.names() - {"backbone", "image_size"}
"""What a user's own module leaves without meaning."""


class ClipModel(Pretrained):
    clip_backbone: str = hparam("ViT-B-16", "Which CLIP", is_tuned=False, may_be_path=True)
    clip_quick_gelu: bool | None = hparam(None, "Overrides the activation that the weights need")


class PromptNetwork(ClipModel):
    num_domain_tokens: PositiveInt = hparam(one_of(16, 2, 4, 8, 16), "The tokens that describe a domain")
    mlp_depth: int = hparam(3, "The layers of the network that makes them", ge=2)
    mlp_width: PositiveInt = hparam(one_of(512, 256, 512), "Its width")
    mlp_dropout: float = hparam(one_of(0.1, 0.0, 0.1), "Its dropout", ge=0, lt=1)
    sentence_prompt: bool = hparam(False, 'Puts "a photo of a" before the name')
    joint_logits: bool = hparam(False, "The original code's loss")
    domain_tokens: Literal["batch", "train_mean"] | None = hparam(None, "The mean that predictions use")
    text_checkpointing: bool | None = hparam(None, "Recomputes activations", affects_results=False)
