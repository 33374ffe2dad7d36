"""Fitting a network's last layer as a mean of sparse logistic regressions on group-balanced subsets."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from asgdro_plugin.algorithms.methods.classifier import last_layer_of
from asgdro_plugin.data.grouped import Rows, Split
from asgdro_plugin.data.samplers import Members

ABSENT = -1e4
"""The logit of a class that nothing was fitted for."""
# scikit-learn 1.8 moved the choice of penalty to l1_ratio.
_L1 = {"penalty": "l1"} if LogisticRegression().get_params().get("penalty") == "l2" else {"l1_ratio": 1}


@torch.no_grad()
def refit_last_layer(method: Any, split: Split, c: float, fits: int, seed: int) -> None:
    """Replace the last layer by the mean of ``fits`` regressions on the split, with inverse penalty ``c``."""
    layer = last_layer_of(method.evaluated_network)
    seen: list[torch.Tensor] = []
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].cpu())):
        method.outputs_for(split)
    scaler = StandardScaler()
    features = scaler.fit_transform(torch.cat(seen).double().numpy())
    classes = np.unique(split.targets.numpy())
    mean = _mean_regression(features, split, c=c, fits=fits, seed=seed)
    if len(classes) == 2:
        mean = np.vstack([-mean, mean]) / 2
    weight = np.zeros(layer.weight.shape)
    bias = np.full(layer.out_features, ABSENT)
    weight[classes] = unscaled = mean[:, :-1] / scaler.scale_
    bias[classes] = mean[:, -1] - unscaled @ scaler.mean_
    layer.weight.copy_(torch.from_numpy(weight).float())
    layer.bias.copy_(torch.from_numpy(bias).float())


def _mean_regression(features: Any, split: Split, *, c: float, fits: int, seed: int) -> Any:
    """A row of coefficients and then the intercept for each class. Two classes share one row."""
    labels = split.targets.numpy()
    random = np.random.default_rng(seed)
    solutions = []
    for _ in range(fits):
        rows = _balanced(split.groups.numpy(), labels, random)
        model = OneVsRestClassifier(LogisticRegression(C=c, solver="liblinear", random_state=0, **_L1))
        model.fit(features[rows], labels[rows])
        solutions.append([np.append(each.coef_, each.intercept_) for each in model.estimators_])
    return np.mean(solutions, axis=0)


def _balanced(groups: Rows, labels: Rows, random: np.random.Generator) -> Rows:
    """Each group cut to the smallest one's size, and one example of any class that this would lose."""
    members = Members(groups)
    by_group = [members.of(group) for group in range(len(members))]
    smallest = min(map(len, by_group))
    rows = np.concatenate([random.choice(group, smallest, replace=False) for group in by_group])
    lost = np.setdiff1d(labels, labels[rows])
    return np.append(rows, np.array([random.choice(np.flatnonzero(labels == label)) for label in lost], int))
