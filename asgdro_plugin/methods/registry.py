"""Every algorithm, under the name that it has in every runner."""

from asgdro_plugin.errors import match_name
from asgdro_plugin.hparams import fixed, one_of, power_of_ten
from asgdro_plugin.methods.spec import MethodSpec

_SUPERVISED = "asgdro_plugin.methods.supervised:Supervised"
_RHO = {"rho": one_of(0.2, 0.05, 0.2, 0.5, 0.8)}
_ETA = {"groupdro_eta": power_of_ten(0.01, -3, -1)}
_MIXING = {**fixed(lisa_alpha=2.0), "lisa_same_label": one_of(0.5, 0.0, 0.5, 1.0)}

_DPLCLIP = "asgdro_plugin.methods.clip.dplclip:DomainPrompts"
_CLIP = fixed(clip_backbone="ViT-B-16", pretrained=True)
_PROMPTS = {
    **_CLIP,
    **fixed(optimizer="sgd", weight_decay=0.0, mlp_depth=3),
    "lr": power_of_ten(1e-3, -4.5, -2.5),
    "momentum": one_of(0.1, 0.0, 0.1, 0.2),
    "num_domain_tokens": one_of(16, 2, 4, 8, 16),
    "mlp_width": one_of(512, 256, 512),
    "mlp_dropout": one_of(0.1, 0.0, 0.1),
}
_PROMPTS_ETA = {**_PROMPTS, "groupdro_eta": power_of_ten(1e-3, -4, -2)}
_PROMPTS_RHO = {**_PROMPTS_ETA, "rho": one_of(0.05, 0.05, 0.5, 1.0, 5.0)}

_SPECS = [
    MethodSpec("ERM", _SUPERVISED),
    MethodSpec("ASAM", _SUPERVISED, _RHO, perturbs=True),
    MethodSpec("GroupDRO", _SUPERVISED, _ETA, reweights=True),
    MethodSpec("ASGDRO", _SUPERVISED, _RHO | _ETA, perturbs=True, reweights=True),
    MethodSpec("LISA", "asgdro_plugin.methods.lisa:Lisa", _MIXING, mixes=True),
    MethodSpec("CLIP", "asgdro_plugin.methods.clip.zero_shot:ZeroShot", _CLIP, uses_clip=True, trains=False),
    MethodSpec("DPLCLIP", _DPLCLIP, _PROMPTS, uses_clip=True),
    MethodSpec("DPLCLIP_GroupDRO", _DPLCLIP, _PROMPTS_ETA, reweights=True, uses_clip=True),
    MethodSpec("DPLCLIP_ASGDRO", _DPLCLIP, _PROMPTS_RHO, perturbs=True, reweights=True, uses_clip=True),
]
METHODS = {spec.name: spec for spec in _SPECS}


def find_method(name: str) -> MethodSpec:
    return METHODS[match_name("algorithm", name, METHODS)]
