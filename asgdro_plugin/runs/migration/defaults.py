"""The defaults of earlier formats, as literal data. No value here may ever change.

A new hyperparameter needs one line in ``_UNRECORDED``: the value that describes the runs made before it.
"""

from collections.abc import Mapping
from typing import Any

from asgdro_plugin.config.distributions import Choice, Space, fixed, near, one_of, power_of_ten

# What a run did where it does not record a hyperparameter. Each group is under a name that all its readers
# record.
# fmt: off
_UNRECORDED: dict[str, dict[str, Any]] = {
    "lr": {
        "lr": 1e-3, "optimizer": "adam", "weight_decay": 0.0, "momentum": 0.9, "amsgrad": False,
        "max_grad_norm": None, "epochs": None, "scheduler": "constant", "warmup_steps": 0, "lr_decay": 0.96,
        "batch_size": 32, "sampler": None, "n_groups_per_batch": 4, "distinct_groups": True,
        "class_balanced": False, "micro_batch": None, "precision": "fp32", "fast_paths": True,
        "pretrained": True, "score_selection_only": False, "scoring_precision": "fp32",
        "smoothed_selection": False, "class_offsets": False,
    },
    "backbone": {
        "backbone": None, "image_size": None, "trainable_blocks": None, "backbone_preprocessing": False,
        "data_augmentation": True, "freeze_bn": False, "resnet_dropout": 0.0, "nonlinear_classifier": False,
        "hidden_layers": 2, "hidden_width": 128, "resnet50_augmix": True, "resnet18": False,
        "batch_norm": None, "compile": False, "native_encoder": False, "feature_precision": "float32",
        "weight_average": False, "weight_average_start": 0, "weight_average_decay": None,
        "infer_groups": False, "infer_validation_groups": False,
        "xrm_lr": None, "xrm_steps": None, "xrm_image_size": None,
        # It acts only before a run's first step, and a run that has begun keeps the groups that it stored.
        "xrm_check": True,
    },
    "rho": {"adaptive": True, "perturbation": "shared", "ascent_fraction": 1.0, "sharpness_start": 0.0},
    "groupdro_eta": {"adjustment": 0.0},
    "irm_lambda": {"irm_penalty_anneal_iters": None},
    "ib_lambda": {"ib_penalty_anneal_iters": None},
    "vrex_lambda": {"vrex_penalty_anneal_iters": None},
    "clip_backbone": {"clip_quick_gelu": None, "class_names": None, "feature_precision": "float32"},
    "num_domain_tokens": {
        "sentence_prompt": False, "joint_logits": False, "domain_tokens": None,
        "initial_prompt": None, "prompt_anchor": 0.0, "zero_shot_share": 0.0,
        "weight_average": False, "weight_average_start": 0, "weight_average_decay": None,
    },
    "max_token_length": {"max_token_length": 512, "tokenizer_name": None, "whole_texts": False},
    "image_fit": {"image_fit": "stretch"},
    "literal_names": {"literal_names": False},
    "groups_by_class": {"groups_by_class": False, "min_group_size": 1},
    "score_training_data": {"score_training_data": True},
    "cmnist_draw": {"cmnist_draw": "labels_first", "digit_jitter": 0.0, "data_augmentation": True},
}
DRAWABLE = {
    "lr", "weight_decay", "batch_size", "momentum", "resnet_dropout", "rho", "groupdro_eta",
    "irm_lambda", "irm_penalty_anneal_iters", "irm_penalty_anneal_share",
    "ib_lambda", "ib_penalty_anneal_iters", "ib_penalty_anneal_share",
    "vrex_lambda", "vrex_penalty_anneal_iters", "vrex_penalty_anneal_share",
    "mmd_gamma", "mixup_alpha", "meta_lr", "lisa_same_label", "dfr_c",
    "pde_warmup_share", "pde_lr_factor", "pde_examples", "num_domain_tokens", "mlp_width", "mlp_dropout",
}
"""What a random search of format 1 drew on some data set."""
DOMAIN_LENGTHS = {
    "DebugDigits": (301, 100), "VLCS": (5001, 300), "PACS": (5001, 300), "OfficeHome": (5001, 300),
    "TerraIncognita": (5001, 300), "DomainNet": (5001, 1000), "own domains": (1001, 100),
}
"""The steps of each data set of domains, and how often it was evaluated. All others had 5,001 and 100."""
MIN_STEPS = {"own images": 300, "own texts": 100, "own vectors": 300}
GROUPBY = {
    "camelyon17": ["hospital"], "rxrx1": ["experiment"], "fmow": ["region", "year"], "amazon": ["user"],
    "civilcomments": ["black", "y"], "celebA": ["male", "y"], "iwildcam": ["location"],
    "poverty": ["country"], "waterbirds": ["background", "y"], "WaterbirdsParts": ["background", "y"],
}
TEXTS = ("amazon", "civilcomments", "own texts")

_ADAMW = fixed(optimizer="adamw", weight_decay=0.01)
_COSINE = fixed(scheduler="cosine", warmup_steps=10)
_RESNET = fixed(backbone="resnet18.a1_in1k", image_size=224) | {"lr": power_of_ten(2e-3, -4, -2.5)}
_RHO = {"rho": one_of(0.2, 0.05, 0.2, 0.5, 0.8, 1.0, 1.2, 1.5)}
_PLAIN = fixed(groups_by_class=False, min_group_size=1, smoothed_selection=False, class_offsets=False)
VERSION_1: dict[str, Space] = {
    "own images": _PLAIN | _RESNET | _ADAMW | _COSINE | fixed(batch_size=32, epochs=10),
    "own domains": _RESNET | _ADAMW | _COSINE | fixed(batch_size=16),
    "own texts": _PLAIN | _ADAMW | {"lr": power_of_ten(3e-5, -5, -4)} | fixed(
        backbone="distilbert/distilbert-base-uncased", max_token_length=256, scheduler="linear",
        whole_texts=False,
        max_grad_norm=1.0, batch_size=16, epochs=3,
    ),
    "own vectors": _PLAIN | _ADAMW | _COSINE | {"lr": near(1e-3)} | fixed(
        backbone="mlp", batch_size=128, epochs=10,
    ),
    "camelyon17": _RHO,
    "civilcomments": _RHO | fixed(max_grad_norm=None),
    "CMNIST": fixed(cmnist_draw="labels_first"),
}
"""By family of data sets, what ``defaults_version`` 1 stood for. No network steered any default then."""
# fmt: on

UNRECORDED = {name: value for group in _UNRECORDED.values() for name, value in group.items()}


def completed(hparams: Mapping[str, Any]) -> dict[str, Any]:
    """A run's hyperparameters, with those that it read and did not record."""
    values: dict[str, Any] = {}
    for marker, group in _UNRECORDED.items():
        if marker in hparams:
            values |= group
    return values | dict(hparams)


def is_implied(name: str, choice: Choice) -> bool:
    """Whether a run that does not record the name is known to have had this default."""
    return name in UNRECORDED and choice == Choice(UNRECORDED[name])


def normalises_domains_apart(family: str, hparams: Mapping[str, Any]) -> bool:
    """Whether an unset ``batch_norm`` stood for ``per_group``, where the network had batch norm."""
    has_none = family == "DebugDigits" and hparams.get("backbone") == "small_cnn"
    return family in DOMAIN_LENGTHS and {"groupdro_eta", "batch_norm"} <= hparams.keys() and not has_none
