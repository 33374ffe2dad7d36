"""Probabilities that match how often each class occurs: softmax(scale · logits + a bias for each class)."""

import numpy as np

from asgdro_plugin.training.smoothing import Floats, Validation, softmax

RIDGE = 0.05
"""It keeps probabilities off 0 and 1 where validation has no mistake, or lacks a class."""
MOST_CELLS = 2_000_000


def fit_calibration(validation: Validation) -> tuple[float, Floats]:
    """The scale and the biases under which the validation labels are likeliest."""
    from scipy.optimize import minimize

    size, classes = validation.logits.shape
    rows = np.random.default_rng(0).permutation(size)[: max(MOST_CELLS // classes, 20 * classes)]
    logits, labels, weights = validation.logits[rows], validation.labels[rows], validation.weights[rows]
    # Standardised, so that the ridge means the same for any model.
    means = logits.mean(0)
    centred = logits - means
    centred -= centred.mean(1, keepdims=True)
    deviation = float(centred.std()) or 1.0
    centred = np.asfortranarray(centred / deviation)
    counts, own = np.bincount(labels, weights, classes), (np.arange(len(rows)), labels)
    observed, total = weights @ centred[own], weights.sum()

    def loss(values: Floats) -> tuple[float, Floats]:
        shares = softmax(values[0] * centred + values[1:])
        slope = weights @ (shares * centred).sum(1) - observed
        gradient = np.append(slope, weights @ shares - counts) + 2 * RIDGE * values
        return (RIDGE * values @ values - weights @ np.log(shares[own] + 1e-300)) / total, gradient / total

    priors = np.log(counts + 1)
    start, bounds = np.append(1, priors - priors.mean()), [(0, None), *[(None, None)] * classes]
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    scale = float(found[0] / deviation)
    return scale, found[1:] - scale * means
